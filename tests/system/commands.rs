//! `vmjobs-worker check` and `apply`, and `vmjobs submit` against a real worker.

use serde_json::Value;
use vmjobs_tests::site::program;

use super::lab::{Lab, worker_command};

const RESIZE: &str = "key: resize\ntarget: lab\nvm: 101\naction: update\nspec: {cpu: {cores: 6}}\n";

async fn lab_with_no_servers() -> Lab {
    let mut lab = Lab::new().await;
    lab.site.config.retain(|name, _| !name.ends_with("_url"));
    lab
}

#[tokio::test]
async fn check_reports_each_service_and_says_by_its_status_what_is_wrong() {
    let mut lab = Lab::new().await;
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert_eq!(status, 0, "{report}");
    assert!(
        ["RabbitMQ", "Redis", "target lab"].iter().all(|part| report.contains(&format!("ok      {part}: "))),
        "{report}"
    );

    lab.site.set("targets.lab.token", "jobs@pve!worker=revoked");
    assert_eq!(worker_command(&lab, &["check"]).await.0, 1);

    let redis = vmjobs_tests::servers::Redis::start().await;
    redis.query::<()>(&["CONFIG", "SET", "appendfsync", "no"]).await.unwrap();
    lab.site.set("redis_url", redis.url());
    assert!(worker_command(&lab, &["check"]).await.1.contains("warning Redis: Redis may forget"));
    redis
        .query::<()>(&["CONFIG", "SET", "appendfsync", "always", "no-appendfsync-on-rewrite", "yes"])
        .await
        .unwrap();
    assert!(worker_command(&lab, &["check"]).await.1.contains("with `no-appendfsync-on-rewrite yes`"));
    redis.query::<()>(&["ACL", "SETUSER", "default", "-evalsha"]).await.unwrap();
    assert!(worker_command(&lab, &["check"]).await.1.contains("FAILED  Redis: "));
    redis.kill().await;
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(status == 3 && report.contains("FAILED  Redis: "), "{status}: {report}");
    assert!(lab.sim.controls.requests.writes().is_empty());
}

#[tokio::test]
async fn check_fails_when_there_is_nothing_to_check() {
    let mut lab = lab_with_no_servers().await;
    assert_eq!(worker_command(&lab, &["check"]).await.0, 0);

    lab.site.config.remove("targets");
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(status == 2 && report.contains("there is nothing to check"), "{status}: {report}");
}

#[tokio::test]
async fn check_fails_on_a_redis_that_evicts_or_keeps_no_copy_even_where_config_is_withheld() {
    let (mut lab, redis) = tokio::join!(Lab::new(), vmjobs_tests::servers::Redis::start());
    let command = async |words: &str| redis.query::<()>(&words.split(' ').collect::<Vec<_>>()).await.unwrap();
    command("ACL SETUSER worker on >secret ~* &* +@all -config").await;
    lab.site.set("redis_url", redis.url().replace("//", "//worker:secret@"));
    let fails_naming = async |lab: &Lab, setting: &str| {
        let (status, report) = worker_command(lab, &["check"]).await;
        assert!(status == 1 && report.contains(&format!("FAILED  Redis: with `{setting}`")), "{report}");
    };

    command("CONFIG SET appendonly no").await;
    fails_naming(&lab, "appendonly no").await;
    lab.site.set("redis_durability", "external");
    assert_eq!(worker_command(&lab, &["check"]).await.0, 0);
    command("CONFIG SET maxmemory-policy allkeys-lfu").await;
    fails_naming(&lab, "maxmemory-policy allkeys-lfu").await;
}

#[tokio::test]
async fn apply_needs_no_servers_and_a_dry_run_changes_nothing() {
    let lab = lab_with_no_servers().await;
    lab.site.file("resize.yaml", RESIZE);

    let (status, shown) = worker_command(&lab, &["apply", "--dry-run", "resize.yaml"]).await;
    assert!(status == 0 && shown.contains("→ 6"), "{status}: {shown}");
    assert!(lab.effects("web-1").is_empty());

    let (status, shown) = worker_command(&lab, &["apply", "--json", "resize.yaml", "resize.yaml"]).await;
    let event: Value = serde_json::from_str(&shown).unwrap();
    assert_eq!((status, &event["data"]["reboot_required"]), (0, &Value::Bool(true)));
    assert_eq!(lab.effects("web-1"), ["config"]);
}

#[tokio::test]
async fn apply_does_only_dry_runs_where_its_configuration_names_a_redis() {
    let lab = Lab::new().await;
    lab.site.file("resize.yaml", RESIZE);
    let (status, shown) = worker_command(&lab, &["apply", "resize.yaml"]).await;
    assert!(status == 2 && shown.contains("names a Redis"), "{status}: {shown}");
    assert_eq!(worker_command(&lab, &["apply", "--dry-run", "resize.yaml"]).await.0, 0);
    assert!(lab.effects("web-1").is_empty());
}

#[tokio::test]
async fn apply_tells_a_failed_job_from_bad_input_and_from_an_unreachable_target() {
    let lab = lab_with_no_servers().await;
    let jobs = "- {key: a, target: lab, vm: nobody, action: start}\n- {target: lab, vm: 101, action: reset, after: [a]}";
    lab.site.file("failing.yaml", jobs);
    let (status, shown) = worker_command(&lab, &["apply", "failing.yaml"]).await;
    assert!(
        status == 1 && shown.contains("does not exist") && shown.contains("cancelled"),
        "{status}: {shown}"
    );

    lab.site.file("typo.yaml", format!("{RESIZE}---\n{}", RESIZE.replace("cores", "cors")));
    let (status, shown) = worker_command(&lab, &["apply", "typo.yaml"]).await;
    assert!(status == 2 && shown.contains("typo.yaml:11: spec.cpu.cors: unknown field"), "{status}: {shown}");
    assert!(lab.effects("web-1").is_empty());

    lab.sim.server.stop().await;
    assert_eq!(worker_command(&lab, &["apply", "failing.yaml"]).await.0, 3);
    let (status, shown) = worker_command(&lab, &["run"]).await;
    assert!(status == 2 && shown.contains("_url: this setting is required"), "{status}: {shown}");
}

#[tokio::test]
async fn apply_destroys_neither_behind_a_failed_snapshot_nor_a_later_vm_unless_the_file_made_it() {
    let lab = lab_with_no_servers().await;
    let jobs = [
        ("web-1", "reset", "", "succeeded"),
        ("web-2", "snapshot", "snapshot: before-13.1", "failed"),
        ("web-2", "delete", "force: true", "cancelled"),
        ("102", "delete", "force: true", "cancelled"),
        ("web-2", "reset", "", "succeeded"),
        ("103", "delete", "force: true", "failed"),
        ("104", "delete", "force: true", "succeeded"),
        ("web-4", "create", "id: 104", "succeeded"),
        ("104", "delete", "", "succeeded"),
    ];
    let line = |(vm, action, params, _)| {
        format!("- {{target: lab, vm: {vm}, action: {action}, params: {{{params}}}}}\n")
    };
    lab.site.file("jobs.yaml", jobs.map(line).concat());
    let task = lab.sim.controls.tasks.hold_next();
    let replace = async {
        task.started().await;
        lab.sim.remove_vm(103);
        lab.sim.add_vm(103, "pve1", &format!("name: web-3\nsmbios1: uuid={}\n", uuid::Uuid::new_v4()));
        task.finish();
    };
    let ((_, shown), ()) = tokio::join!(worker_command(&lab, &["apply", "--json", "jobs.yaml"]), replace);

    let events = shown.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let statuses: Vec<_> = events.map(|event| event["data"]["status"].clone()).collect();
    assert_eq!(statuses, jobs.map(|(.., status)| status), "{shown}");
    assert_eq!([102, 103, 104].map(|id| lab.sim.vm(id).is_some()), [true, true, false]);
}

#[tokio::test]
async fn a_job_submitted_before_any_worker_has_started_is_kept() {
    let lab = Lab::new().await;
    let submit = async |arguments: &[&str]| {
        let mut command = program("vmjobs");
        command.args(["submit", "--url", &lab.site.amqp_urls()[0], "--namespace", &lab.site.namespace]);
        let output =
            command.arg(lab.site.file("resize.yaml", RESIZE)).args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    submit(&[]).await;

    let plain = lab.site.plain().await;
    let _worker = lab.site.worker().await;
    super::lab::assert_succeeded(&plain.result("resize").await);
    let replay: Value = serde_json::from_slice(&submit(&["--wait", "--json"]).await).unwrap();
    assert_eq!(replay["data"]["replayed"], true);
}
