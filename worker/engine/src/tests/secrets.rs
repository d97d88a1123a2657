//! What a result must not show.

use serde_json::json;
use vmjobs_schemas::{Code, Failure, Power};

use super::{
    rig::{Rig, changes_of},
    toy::Trouble,
};
use crate::{Fault, Next};

const SIGNED: &str = "https://images.example.com/a.qcow2?expires=1&signature=s3cr3t";
const SHOWN: &str = "https://images.example.com/a.qcow2?(hidden)";

#[tokio::test]
async fn a_quoted_password_is_hidden_and_no_mask_gives_one_away() {
    let withheld = "the platform's words are hidden, since they may quote a secret of this job";
    for (password, answer, shown) in [
        ("hunter2-hunter2", "cannot take 'hunter2-hunter2'", "cannot take '(hidden)'"),
        ("x", "it already exists", "it already exists"),
        ("x", "cannot take 'x'", withheld),
        ("exists", "it already exists", withheld),
        ("password", "bad cipassword", withheld),
        ("12345678", "cannot take 12345678", withheld),
    ] {
        let mut rig = Rig::with(Power::Running);
        rig.trouble(move |_| Some(Trouble::Refused(Failure::new(Code::PlatformError, answer).into())));
        let job = json!({"action": "update", "spec": {"cloud_init": {"password": password}}});
        assert_eq!(rig.apply(job).await.failure(Code::PlatformError).error.unwrap().message, shown);
    }

    // The engine's own words quote no secret.
    let job = json!({"action": "create", "spec": {"cloud_init": {"password": "already"}}});
    let refused = Rig::with(Power::Running).apply(job).await.failure(Code::AlreadyExists);
    assert!(refused.error.unwrap().message.starts_with("web already exists"));

    let spec = json!({"cloud_init": {"password": "running"}, "power": "running"});
    let started = Rig::with(Power::Stopped).apply(json!({"action": "update", "spec": spec})).await.success();
    assert!(changes_of(&started).contains(&"power: stopped → running".into()), "{started:?}");
}

#[tokio::test]
async fn the_query_of_a_url_is_hidden_in_all_that_the_engine_reports() {
    let mut rig = Rig::with(Power::Stopped);
    let job = |image| json!({"action": "update", "spec": {"disks": {"data": {"image": image}}}});
    rig.trouble(|_| {
        let words = format!(
            "Get \"{SIGNED}\": 503 for /a.qcow2?expires=1&signature=s3cr3t, via http://b/c?d=s3cr3t."
        );
        Some(Trouble::Refused(Fault::Transient(Failure::new(Code::PlatformError, words))))
    });
    rig.submit(job(SIGNED));
    let Next::Retry { failure, .. } = rig.claim().await else { panic!("it was not retried") };
    assert_eq!(
        failure.message,
        format!("Get \"{SHOWN}\": 503 for /a.qcow2?(hidden), via http://b/c?(hidden).")
    );
    assert!(failure.step.unwrap().contains(SHOWN));

    rig.trouble(|_| None);
    let outcome = rig.finish().await.success();
    assert!(!json!(outcome).to_string().contains("s3cr3t"), "{outcome:?}");
    assert!(changes_of(&outcome).contains(&format!("disks.data.image: null → {SHOWN}")));
    assert_eq!(rig.vm().stored["disks"]["data"]["image"], SIGNED);
    let state = crate::look(&rig.toy, "web", &[]).await.unwrap().unwrap().state;
    assert_eq!(state["disks"]["data"]["image"], SHOWN);

    // The state still serves as a spec, but only where the VM has the whole URL.
    assert_eq!(outcome.state.unwrap()["disks"]["data"]["image"], SHOWN);
    assert!(!rig.apply(job(SHOWN)).await.success().changed);
    let mut other = Rig::with(Power::Stopped);
    other.apply(job(SHOWN)).await.failure(Code::InvalidSpec);
    assert_eq!(other.writes(), []);
}

#[tokio::test]
async fn a_failed_expect_shows_nothing_of_the_vm() {
    for expect in
        [json!({"uid": "mine"}), json!({"labels": {"owner": "me"}}), json!({"labels": {"owner": null}})]
    {
        for dry_run in [false, true] {
            let mut rig = Rig::with(Power::Running);
            rig.vm().uid = "theirs".into();
            rig.vm().stored["labels"] = json!({"owner": "theirs"});
            let job = json!({"action": "reset", "expect": expect, "dry_run": dry_run});
            let outcome = rig.apply(job).await.failure(Code::PreconditionFailed);
            let error = outcome.error.clone().unwrap();
            assert!(!error.message.contains("theirs"), "{error}");
            assert_eq!(outcome, error.into());
        }
    }
}
