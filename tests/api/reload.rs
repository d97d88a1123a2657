//! SIGHUP.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use vmjobs_sim::proxmox::{self, Options};
use vmjobs_tests::wait::until_true;

use super::rig::{Api, CLIENTS, Lab, Receiver, each, reset, scheduled, with};

fn table<'a>(lab: &'a mut Lab, name: &str) -> &'a mut toml::Table {
    lab.site.config[name].as_table_mut().unwrap()
}

async fn moments(api: &Api, key: &str) -> Vec<Value> {
    each(&api.get(&format!("/v1/jobs/{key}")).await.expect(200)["timeline"], "what")
}

#[tokio::test]
async fn a_reload_takes_up_targets_clients_webhooks_and_schedules_and_leaves_a_running_job_alone() {
    let (mut lab, worker, api) = Lab::start(CLIENTS).await;
    let admin = api.by("admin");
    admin.run(reset("undisturbed", "web-2")).await;
    let task = lab.sim.controls.tasks.hold_next();
    admin.submit(reset("running", "web-1")).await.expect(202);
    task.started().await;
    let mut stream = api.by("viewer").events("").await;

    let (receiver, far) =
        (Receiver::start(|_, _| Some(204)).await, table(&mut lab, "targets").remove("far").unwrap());
    table(&mut lab, "clients").remove("viewer");
    lab.site.file("job.yaml", "action: read");
    lab.site
        .set("targets.near", far)
        .set("targets.lab.max_concurrent", 3)
        .set("clients.new.token", "test-token-of-new")
        .set("clients.new.targets", vec!["near"])
        .set("clients.new.actions", vec!["reset"])
        .set("webhooks.new.url", &*receiver.url)
        .set("webhooks.new.secret", "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0")
        .set("schedules.new.cron", "0 3 1 1 *")
        .set("schedules.new.time_zone", "UTC")
        .set("schedules.new.each", "near")
        .set("schedules.new.job_file", "job.yaml");
    worker.reload(&lab.site.config).await.unwrap();

    api.by("viewer").get("/v1/me").await.refused(401, "unauthorized");
    while stream.next().await.is_some() {}
    let result = api.by("new").run(with(reset("new", "web-3"), json!({"target": "near"}))).await;
    assert_eq!(result["status"], "succeeded", "{result:#}");
    until_true("the webhook", async || !receiver.received().is_empty()).await;
    until_true("the schedule", async || {
        admin.get("/v1/schedules").await.body["schedules"][0]["name"] == "new"
    })
    .await;
    let targets = admin.get("/v1/targets").await.expect(200)["targets"].take();
    assert_eq!(each(&targets, "name"), ["far", "lab", "near"]);
    assert_eq!(
        (each(&targets, "workers"), &targets[1]["max_concurrent"]),
        (vec![json!(0), json!(1), json!(1)], &json!(3))
    );
    assert!(!worker.get("/metrics").await.1.contains("vmjobs_worker_serves{target=\"far\""));

    task.finish();
    assert_eq!(admin.run(reset("running", "web-1")).await["status"], "succeeded");
    assert_eq!(moments(&admin, "running").await, moments(&admin, "undisturbed").await);
    assert_eq!(lab.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn a_bad_file_is_refused_with_the_reason_and_the_old_settings_stay() {
    let (lab, worker, api) = Lab::start(CLIENTS).await;
    let changed = |change: fn(&mut toml::Table)| {
        let mut config = lab.site.config.clone();
        config["clients"].as_table_mut().unwrap().remove("admin");
        change(&mut config);
        config.to_string()
    };
    for (config, reason) in [
        ("[targets".into(), "line 1"),
        (String::new(), "amqp_url: a change to this takes a restart"),
        (changed(|config| config["lease"] = "9s".into()), "lease: a change to this takes a restart"),
        (changed(|config| config["targets"]["lab"]["url"] = "nowhere".into()), "targets.lab.url"),
        (changed(|config| drop(config.remove("clients"))), "removing every client takes a restart"),
    ] {
        let refusal = worker.reload(&config).await.unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert_eq!(worker.metric("vmjobs_reload_refused").await, 1.0);
    assert_eq!(api.by("admin").run(reset("k", "web-1")).await["status"], "succeeded");

    worker.reload(&lab.site.config).await.unwrap();
    assert_eq!(worker.metric("vmjobs_reload_refused").await, 0.0);
    assert!(worker.terminate().await.success());
}

#[tokio::test]
async fn jobs_that_come_during_reloads_are_admitted_and_run_once_in_order() {
    let (lab, worker, api) = Lab::start("").await;
    let is_over = AtomicBool::new(false);
    let reloading = async {
        for round in 0..5 {
            worker.reload(&lab.site.config).await.unwrap();
            api.submit(scheduled(&format!("after-{round}"))).await.expect(202);
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let submitting = async {
        let mut keys = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            keys.push(format!("k-{}", keys.len()));
            let status = api.submit(reset(keys.last().unwrap(), "web-2")).await.status;
            assert!(matches!(status, 200 | 202) && worker.is_ready().await, "{status}");
        }
        keys
    };
    let ((), keys) = tokio::join!(reloading, submitting);

    let mut ends = Vec::new();
    for key in &keys {
        let job = api.get(&format!("/v1/jobs/{key}?wait=80s")).await.expect(200);
        assert_eq!((&job["status"], &job["attempts"]), (&json!("succeeded"), &json!(1)));
        ends.push(job["ended_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    }
    assert!(ends.is_sorted());
    assert_eq!(lab.effects("web-2").len(), keys.len());
}

#[tokio::test]
async fn a_target_that_a_reload_points_at_another_installation_gets_no_job_there() {
    let (mut lab, worker, api) = Lab::start("").await;
    let other = proxmox::start(Options { vms: 4, ..Options::default() }).await.unwrap();
    api.act("/v1/targets/lab/pause").await.expect(200);
    api.submit(reset("k", "web-1")).await.expect(202);

    worker.reload(&lab.site.set("targets.lab.url", other.url()).config).await.unwrap();
    api.act("/v1/targets/lab/resume").await.expect(200);
    worker.logged("this is another installation").await;

    let url = lab.sim.url();
    worker.reload(&lab.site.set("targets.lab.url", url).config).await.unwrap();
    assert_eq!(api.run(reset("k", "web-1")).await["status"], "succeeded");
    assert_eq!((lab.effects("web-1"), other.controls.effects.attempts()), (vec!["reset".into()], vec![]));
}

#[tokio::test]
async fn each_line_of_a_token_file_is_a_token() {
    let mut lab = Lab::new("").await;
    let file = lab.site.file("tokens", "test-token-of-old");
    lab.site
        .set("clients.portal.token_file", file.to_str().unwrap())
        .set("clients.portal.targets", vec!["*"]);
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);
    for (text, old, new) in [
        ("test-token-of-old\ntest-token-of-new\n", 200, 200),
        ("\u{feff}test-token-of-old \r\n\r\n# since May\r\n  test-token-of-new\r\n", 200, 200),
        ("#test-token-of-old\ntest-token-of-new", 401, 200),
        ("test-token-of-old\nshort", 200, 401),
        ("#test-token-of-old\n", 401, 401),
    ] {
        lab.site.file("tokens", text);
        let status = async |name| api.by(name).get("/v1/me").await.status;
        assert_eq!((status("old").await, status("new").await), (old, new), "{text:?}");
    }
    api.request(reqwest::Method::GET, "/v1/me")
        .bearer_auth("#test-token-of-old")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap_err();
    worker.logged("must have at least 16 characters").await;
}
