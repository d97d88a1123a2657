//! Credentials, request ids, operations, and what each failure at the wire means.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_drivers::{common::Context, gce::Gce};
use vmjobs_engine::{Call, MemoryJournal, Next, Policy, Probe, Progress};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::{Code, Spec, Status, VmSpec};
use vmjobs_sim::{
    Fault, Rule,
    gce::{Options, PROJECT, ZONE},
};
use vmjobs_tests::{
    conformance::{POLICY, World, apply},
    wait::until_true,
};

use super::world::{Cloud, DEBIAN, VM, driver, job};

fn small() -> Value {
    json!({"spec": {"image": DEBIAN, "gce": {"machine_type": "e2-small"}}})
}

fn request_ids(cloud: &Cloud) -> (usize, usize) {
    let ids: Vec<_> = cloud
        .writes()
        .iter()
        .map(|write| write.query.split("requestId=").nth(1).unwrap().to_owned())
        .collect();
    (ids.len(), ids.iter().collect::<BTreeSet<_>>().len())
}

fn logins(cloud: &Cloud) -> usize {
    cloud.sim.controls.requests.all().iter().filter(|request| request.path == "/token").count()
}

async fn one_turn(cloud: &Cloud) -> Next {
    vmjobs_engine::run(&*cloud.platform(), &job("stop", json!({})), None, &MemoryJournal::default(), POLICY)
        .await
}

#[tokio::test]
async fn a_token_is_shared_and_renewed_when_it_is_refused_or_about_to_expire() {
    let cloud = Cloud::running().await;
    let platform = cloud.platform();
    futures::future::try_join_all((0..5).map(|_| platform.ping())).await.unwrap();
    assert_eq!(logins(&cloud), 1);
    cloud.sim.revoke_tokens();
    assert_eq!((cloud.run("stop", json!({})).await.attempts, logins(&cloud)), (1, 2));

    let brief = Cloud::with(Options { token_lifetime: Duration::from_secs(20), ..Options::default() }).await;
    brief.platform().ping().await.unwrap();
    brief.platform().ping().await.unwrap();
    assert!(
        logins(&brief) > 1
            && brief.sim.controls.requests.all().iter().all(|request| request.status == Some(200))
    );
}

/// A process cannot safely change its own environment, so this test runs itself in another. With the
/// variable set, the key that it names is the only place that is ever looked at.
#[tokio::test]
async fn default_credentials_and_the_proxy_come_from_the_environment() {
    const KEY: &str = "GOOGLE_APPLICATION_CREDENTIALS";
    const URL: &str = "VMJOBS_TEST_GCE_URL";
    if let (Ok(url), Ok(_)) = (std::env::var(URL), std::env::var(KEY)) {
        let platform =
            driver(&json!({"url": url, "project": PROJECT, "zone": ZONE, "default_credentials": true}));
        apply(&*platform, &job("stop", json!({}))).await.success();
        return;
    }
    // Every address leads to the one simulator, and only the proxy setting to the other.
    let (direct, proxy) = (Cloud::empty().await, Cloud::running().await);
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, direct.sim.key()).unwrap();
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "gce::wire::default_credentials_and_the_proxy_come_from_the_environment"]);
    child.env_clear().env(KEY, key.path()).env(URL, direct.sim.server.url());
    let output = child.env("HTTP_PROXY", proxy.sim.server.url()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!((proxy.kinds(), logins(&proxy)), (vec!["stop".into()], 1));
    assert_eq!(direct.sim.controls.requests.all(), []);
}

#[tokio::test]
async fn gclouds_login_serves_as_a_key() {
    let mut cloud = Cloud::empty().await;
    cloud.settings["key"] = cloud.sim.login_file().into();
    driver(&cloud.settings).ping().await.unwrap();
}

#[test]
fn a_project_is_given_by_its_id() {
    let settings = json!({"project": "123456789012", "zone": ZONE, "key": "{}"});
    let problem = Gce::new(read_settings(&settings).unwrap(), Context::default()).err().unwrap();
    assert!(problem.message.contains("not its number"));
}

#[test]
fn default_credentials_are_never_assumed() {
    let settings = read_settings(&json!({"project": PROJECT, "zone": ZONE})).unwrap();
    assert!(Gce::new(settings, Context::default()).err().unwrap().message.contains("default_credentials"));
}

#[tokio::test]
async fn a_refused_credential_or_connection_is_the_targets_trouble() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::RefusedCredential).path("/compute/"));
    assert!(
        matches!(one_turn(&cloud).await, Next::TargetDown(failure) if failure.code == Code::Unauthorized)
    );
    cloud.sim.server.stop().await;
    assert!(matches!(one_turn(&cloud).await, Next::TargetDown(failure) if failure.code == Code::Unreachable));
}

#[tokio::test]
async fn a_rate_limit_slows_the_target_down_even_as_a_403() {
    for (fault, seconds) in
        [(Fault::throttled(Duration::from_secs(7)), 7), (Fault::error(403, "Rate Limit Exceeded"), 60)]
    {
        let cloud = Cloud::running().await;
        cloud.sim.controls.faults.add(Rule::new(fault).writes());
        assert!(
            matches!(one_turn(&cloud).await, Next::Retry { throttle: Some(length), .. } if length.as_secs() == seconds)
        );
    }
}

#[tokio::test]
async fn a_limit_on_one_disk_holds_up_only_its_own_job_and_uses_no_attempt() {
    let (cloud, journal) = (Cloud::running().await, MemoryJournal::default());
    let (platform, job) = (cloud.platform(), job("snapshot", json!({"params": {"snapshot": "a"}})));
    let policy = Policy { task_timeout: Duration::from_secs(3600), ..POLICY };
    let turn = async || vmjobs_engine::run(&*platform, &job, journal.record(), &journal, policy).await;
    cloud.sim.controls.tasks.hold_next().fail("RESOURCE_OPERATION_RATE_EXCEEDED: Too frequent operations");
    assert!(matches!(turn().await, Next::Wait { delay, .. } if delay.as_secs() == 600));
    assert!(matches!(turn().await, Next::Finish { status: Status::Succeeded, attempts: 1, .. }));
    assert_eq!(cloud.sim.all("snapshots").len(), 1);
}

#[tokio::test]
async fn a_job_waits_for_an_instance_between_states_and_a_read_does_not() {
    let cloud = Cloud::running().await;
    let held = cloud.sim.controls.tasks.hold_next();
    let meanwhile = async {
        held.started().await;
        assert!(
            matches!(one_turn(&cloud).await, Next::Wait { reason, .. } if reason == "web-1 is SUSPENDING")
        );
        assert_eq!(cloud.read().await.resource.unwrap().details["status"], "SUSPENDING");
        assert_eq!(cloud.writes().len(), 1);
        held.finish();
    };
    tokio::join!(cloud.run("pause", json!({})), meanwhile).0.success();
}

#[tokio::test]
async fn a_wrong_zone_is_not_taken_for_a_deleted_instance() {
    let cloud = Cloud::running().await;
    cloud
        .sim
        .controls
        .faults
        .add(Rule::new(Fault::error(404, "The resource 'projects/sim-project' was not found")).method("GET"));
    assert_eq!(cloud.run("delete", json!({"params": {"force": true}})).await.failure().code, Code::NotFound);
}

#[tokio::test]
async fn an_instance_that_shows_no_nics_is_not_taken_for_a_new_one() {
    let cloud = Cloud::running().await;
    let mut reply = cloud.instance();
    reply.as_object_mut().unwrap().remove("networkInterfaces");
    cloud.sim.controls.faults.add(Rule::new(Fault::error(200, reply.to_string())).path("/instances/"));
    let relabel = json!({"spec": {"labels": {"team": "web"}}, "dry_run": true});
    assert_eq!(cloud.run("update", relabel).await.success().steps, ["set labels (v1)"]);
}

#[tokio::test]
async fn a_write_of_unknown_fate_is_resent_under_its_own_request_id() {
    for fault in [Fault::LostReply, Fault::LostRequest, Fault::status(503)] {
        let cloud = Cloud::running().await;
        cloud.sim.controls.faults.add(Rule::new(fault).writes().times(1));
        // Without the list of operations, only the id stands between a resend and a second reset.
        cloud.sim.deny("compute.operations.list");
        cloud.run("reset", json!({})).await.success();
        assert_eq!((request_ids(&cloud), cloud.kinds()), ((2, 1), vec!["reset".into()]));
    }
}

#[tokio::test]
async fn a_server_error_that_quotes_metadata_does_not_leak_it() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::error(500, "Cannot store 'echo swordfish'")).writes());
    for block in [
        json!({"metadata": {"startup-script": "echo swordfish"}}),
        json!({"partner_metadata": {"a.example.com": {"steps": ["echo swordfish"]}}}),
    ] {
        assert_eq!(cloud.update(json!({"gce": block})).await.failure().message, "Cannot store '(hidden)'");
    }
}

#[tokio::test]
async fn a_long_error_is_not_cut_in_the_middle_of_metadata() {
    let (cloud, filler) = (Cloud::running().await, "x".repeat(4085));
    cloud.sim.controls.faults.add(Rule::new(Fault::error(400, format!("{filler}echo swordfish"))).writes());
    let spec = json!({"gce": {"metadata": {"startup-script": "echo swordfish"}}});
    assert_eq!(cloud.update(spec).await.failure().message, filler);
}

#[tokio::test]
async fn once_google_has_forgotten_a_request_the_instance_decides() {
    let cloud = Cloud::running().await;
    let (platform, spec) = (cloud.platform(), &Spec::from(VmSpec::default()));
    let call = Call {
        vm: VM,
        password: None,
        spec,
        marker: Uuid::new_v4(),
        token: Uuid::new_v4(),
        elapsed: Duration::from_secs(3600),
    };
    let step = |write| json!({"instance": VM, "id": cloud.instance()["id"], "api": {"version": "v1"}, "write": write});
    let probe = async |write| platform.probe(&step(write), &call).await.unwrap();
    assert!(matches!(probe(json!({"call": "reset"})).await, Probe::CannotTell(_)));
    assert!(matches!(probe(json!({"call": "start"})).await, Probe::Happened(_)));
    assert_eq!(probe(json!({"call": "stop", "at_once": false})).await, Probe::NotSeen);
    assert_eq!(probe(json!({"call": "set_machine_type", "name": "e2-small"})).await, Probe::Replan);
    assert_eq!(
        probe(json!({"call": "insert", "collection": "instances", "body": {"name": VM}})).await,
        Probe::NotSeen
    );
    assert_eq!(
        platform.poll(&step(json!({"call": "start"})), "operation-1", &call).await.unwrap(),
        Progress::DONE
    );
}

#[tokio::test]
async fn a_failed_poll_says_nothing_about_the_operation() {
    let cloud = Cloud::empty().await;
    let faults = [503, 404].map(|status| {
        cloud.sim.controls.faults.add(Rule::new(Fault::status(status)).path("/operations/").times(2))
    });
    assert_eq!(cloud.run("create", small()).await.attempts, 1);
    assert_eq!((faults.map(|fault| fault.fired()), cloud.writes().len()), ([2, 2], 1));
}

#[tokio::test]
async fn after_a_transient_error_inside_an_operation_a_new_request_is_sent() {
    for code in
        ["INTERNAL_ERROR", "ZONE_RESOURCE_POOL_EXHAUSTED", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"]
    {
        let cloud = Cloud::empty().await;
        cloud.sim.controls.tasks.hold_next().fail(format!("{code}: try later"));
        assert_eq!(cloud.run("create", small()).await.attempts, 2);
        assert_eq!((request_ids(&cloud), cloud.kinds()), ((2, 2), vec!["create".into()]));
    }
    let cloud = Cloud::running().await;
    cloud.sim.controls.tasks.hold_next_of("start").fail("ZONE_RESOURCE_POOL_EXHAUSTED: try later");
    cloud.update(json!({"cpu": {"cores": 4}})).await.success();
    assert_eq!(cloud.kinds(), ["stop", "setMachineType", "start"]);
    cloud.sim.controls.tasks.hold_next().fail("INTERNAL_ERROR: who knows");
    assert_eq!(cloud.run("reset", json!({})).await.status, Status::InDoubt);
}

#[tokio::test]
async fn an_error_inside_a_finished_operation_is_a_failure() {
    let cloud = Cloud::empty().await;
    cloud.sim.controls.tasks.hold_next().fail("QUOTA_EXCEEDED: Quota 'CPUS' exceeded");
    let failure = cloud.run("create", small()).await.failure();
    assert_eq!(
        (failure.code, failure.message.as_str()),
        (Code::TaskFailed, "QUOTA_EXCEEDED: Quota 'CPUS' exceeded")
    );
    assert!(failure.task.unwrap().starts_with("operation-"));
    assert_eq!((cloud.writes().len(), cloud.sim.instance(VM)), (1, None));
}

#[tokio::test]
async fn someone_elses_label_between_the_read_and_the_write_survives() {
    let relabel = |cloud: &Cloud| {
        let body =
            json!({"labels": {"theirs": "1"}, "labelFingerprint": cloud.instance()["labelFingerprint"]});
        cloud.sim.call("POST", "v1", "instances/web-1/setLabels", body).unwrap();
    };
    let ours = json!({"labels": {"ours": "1"}});

    // The conflict comes inside an operation that was accepted.
    let cloud = Cloud::running().await;
    let held = cloud.sim.controls.tasks.hold_next();
    let rival = async {
        until_true("the write", async || held.has_started()).await;
        relabel(&cloud);
        held.finish();
    };
    let state = tokio::join!(cloud.update(ours.clone()), rival).0.success().state.unwrap();
    assert_eq!((&state["labels"], request_ids(&cloud)), (&json!({"ours": "1", "theirs": "1"}), (2, 2)));

    // It comes as a 412, to a write whose fingerprint was read before the other's.
    let cloud = Cloud::running().await;
    let lost = cloud.sim.controls.faults.add(Rule::new(Fault::LostRequest).writes().times(1));
    let paused = cloud
        .sim
        .controls
        .faults
        .add(Rule::new(Fault::LateReply { delay_ms: None }).path("/operations").times(1));
    let rival = async {
        lost.wait_fired().await;
        relabel(&cloud);
        paused.release();
    };
    let state = tokio::join!(cloud.update(ours), rival).0.success().state.unwrap();
    assert_eq!(state["labels"], json!({"ours": "1", "theirs": "1"}));
    assert_eq!(
        cloud.writes().iter().map(|write| write.status).collect::<Vec<_>>(),
        [None, Some(412), Some(200)]
    );
}
