//! Logins, and what each failure at the wire means.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_drivers::{common::Context, dynamix::Dynamix};
use vmjobs_engine::{Fault as Verdict, Next};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::Code;
use vmjobs_sim::{
    Fault, Rule,
    dynamix::{Options, PASSWORD, USERNAME},
};
use vmjobs_tests::{
    conformance::{World, apply},
    wait::until_true,
};

use super::world::{Cloud, job};

fn logging_in_with(mut cloud: Cloud, mut login: Value) -> Cloud {
    (login["url"], login["rg_id"]) = (cloud.settings["url"].clone(), 10.into());
    cloud.settings = login;
    cloud
}

fn add_a_disk() -> Value {
    json!({"spec": {"disks": {"logs": {"size": "1GiB"}}}})
}

async fn one_turn(cloud: &Cloud) -> Next {
    cloud.one_turn("update", add_a_disk()).await
}

#[tokio::test]
async fn sso_and_legacy_logins_are_shared_and_renewed_once_refused() {
    let legacy = logging_in_with(Cloud::running().await, json!({"username": USERNAME, "password": PASSWORD}));
    for (cloud, login) in [(Cloud::running().await, "access_token"), (legacy, "authenticate")] {
        let platform = cloud.platform();
        futures::future::try_join_all((0..5).map(|_| platform.ping())).await.unwrap();
        assert_eq!(cloud.bodies(login).len(), 1);
        cloud.sim.revoke_logins();
        assert_eq!(apply(&*platform, &job("stop", json!({}))).await.attempts, 1);
        assert_eq!((cloud.bodies(login).len(), cloud.kinds()), (2, vec!["stop".into()]));
    }
}

#[tokio::test]
async fn an_sso_token_is_renewed_by_its_own_expiry() {
    let cloud = Cloud::with(Options { login_lifetime: Duration::from_secs(3), ..Options::default() }).await;
    let platform = cloud.platform();
    // The controller never complains, so only the token's `exp` can prompt a second login.
    cloud.sim.controls.faults.add(Rule::new(Fault::error(200, "[]")).path("compute/list"));
    until_true("a second login", async || {
        platform.ping().await.is_ok() && cloud.bodies("access_token").len() > 1
    })
    .await;
}

#[tokio::test]
async fn a_ready_made_jwt_is_read_again_when_its_file_changes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cloud = logging_in_with(Cloud::empty().await, json!({"jwt_file": file.path()}));
    std::fs::write(&file, cloud.sim.issue_jwt(Duration::ZERO)).unwrap();
    let platform = cloud.platform();
    assert!(
        matches!(platform.ping().await, Err(Verdict::Down(failure)) if failure.message.contains("expired"))
    );
    std::fs::write(&file, cloud.sim.issue_jwt(Duration::from_secs(600)) + "\n").unwrap();
    platform.ping().await.unwrap();
}

#[test]
fn settings_need_exactly_one_login() {
    for login in [
        json!({}),
        json!({"jwt": "a", "username": "b", "password": "c"}),
        json!({"app_id": "a", "app_secret": "b"}),
    ] {
        let mut table = login;
        (table["url"], table["rg_id"]) = ("http://127.0.0.1:1".into(), 10.into());
        let problem = Dynamix::new(read_settings(&table).unwrap(), Context::default()).err().unwrap();
        assert!(problem.message.contains("exactly one login"));
    }
}

#[tokio::test]
async fn a_refused_credential_or_connection_is_the_targets_trouble() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::RefusedCredential));
    assert!(
        matches!(one_turn(&cloud).await, Next::TargetDown(failure) if failure.code == Code::Unauthorized)
    );
    cloud.sim.server.stop().await;
    assert!(matches!(one_turn(&cloud).await, Next::TargetDown(failure) if failure.code == Code::Unreachable));
}

#[tokio::test]
async fn a_429_slows_the_target_down() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::throttled(Duration::from_secs(7))).writes());
    assert!(
        matches!(one_turn(&cloud).await, Next::Retry { throttle: Some(length), .. } if length.as_secs() == 7)
    );
}

#[tokio::test]
async fn a_write_is_never_sent_again_by_the_http_layer() {
    for (fault, sent, attempts) in [
        (Fault::LostReply, 1, 1),
        (Fault::LostRequest, 2, 2),
        (Fault::error(500, "the database is away"), 2, 2),
        (Fault::RefusedCredential, 2, 1),
        (Fault::status(419), 2, 1),
    ] {
        let cloud = Cloud::running().await;
        cloud.sim.controls.faults.add(Rule::new(fault.clone()).writes().times(1));
        let finished = cloud.run("update", add_a_disk()).await;
        assert_eq!((cloud.bodies("diskAdd").len(), finished.attempts), (sent, attempts), "{fault:?}");
        assert_eq!(cloud.kinds(), ["diskAdd"]);
    }
}

#[tokio::test]
async fn a_call_that_outlives_its_connection_and_settle_is_not_repeated() {
    let mut cloud = Cloud::running().await;
    cloud.settings["call_limit"] = "1m".into();
    let late = cloud.sim.controls.faults.add(Rule::new(Fault::late_until_released()).writes().times(1));
    let release = async {
        late.wait_fired().await;
        // Probes are at least a quarter of a second apart, so these span `settle` several times.
        let asked = cloud.bodies("compute/get").len();
        until_true("several probes", async || cloud.bodies("compute/get").len() >= asked + 4).await;
        late.release();
    };
    tokio::join!(cloud.run("update", add_a_disk()), release).0.success();
    assert_eq!(cloud.bodies("diskAdd").len(), 1);
}

#[tokio::test]
async fn a_reply_of_false_is_a_failure() {
    let cloud = Cloud::running().await;
    cloud.sim.controls.faults.add(Rule::new(Fault::error(200, "false")).writes());
    assert_eq!(cloud.run("reset", json!({})).await.failure().message, "compute/reset answered false");
}

#[tokio::test]
async fn an_error_that_echoes_user_data_does_not_leak_it() {
    let cloud = Cloud::empty().await;
    cloud
        .sim
        .controls
        .faults
        .add(Rule::new(Fault::error(400, r#"bad userdata {"password":"p\"w"}"#)).writes());
    let spec =
        json!({"cpu": {"cores": 1}, "memory": "1GiB", "image": "1", "cloud_init": {"password": "p\"w"}});
    let message = cloud.run("create", json!({"spec": spec})).await.failure().message;
    assert!(message.ends_with("bad userdata (hidden)"), "{message}");
}
