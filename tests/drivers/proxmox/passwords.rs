//! A cloud-init password is written when it differs, and only then.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{Fault, Rule};

use super::lab::{Lab, WEB, on_web};

const PASSWORD: &str = "hunter2 + häßlich";
const RESTART: [&str; 3] = ["config", "shutdown", "start"];

fn ensure(password: &str) -> Value {
    on_web("ensure", json!({"spec": {"cloud_init": {"password": password}}, "disruption": "restart"}))
}

fn dumps(lab: &Lab) -> usize {
    lab.sim.controls.requests.all().iter().filter(|request| request.path.contains("/dump")).count()
}

#[tokio::test]
async fn the_same_password_twice_is_one_write_and_one_restart() {
    for (os, password, stored) in
        [("l26", PASSWORD, "$5$"), ("l26", "$2y$10$given", "$2y$10$given"), ("win11", "Plain-1", "Plain-1")]
    {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, "ostype", Some(os));
        let first = lab.ok(ensure(password)).await;
        let (forecast, second) = lab.dry_and_real(ensure(password)).await;
        assert!(first.changed && !forecast.changed && !second.changed, "{password}");
        assert_eq!(lab.kinds(), RESTART, "{password}");
        assert!(lab.web().config["cipassword"].starts_with(stored), "{password}");

        let (forecast, other) = lab.dry_and_real(ensure("another-one")).await;
        assert_eq!(lab.kinds(), [RESTART, RESTART].concat(), "{password}");
        assert_eq!(forecast.changes, other.changes);
        let told = format!("{first:?} {second:?} {other:?}");
        assert!(![password, stored, "another-one"].iter().any(|secret| told.contains(secret)), "{told}");
    }
}

#[tokio::test]
async fn a_vm_that_was_made_with_its_password_keeps_it() {
    let spec = json!({
        "disks": {"scsi0": {"size": "10GiB", "storage": "ceph"}}, "cloud_init": {"password": PASSWORD}, "power": "running",
    });
    for params in [json!({}), json!({"from": "tpl-debian"})] {
        let lab = Lab::new().await;
        let job =
            on_web("ensure", json!({"vm": "new", "params": params, "spec": spec, "disruption": "restart"}));
        lab.ok(job.clone()).await;
        assert_eq!(lab.writes().iter().filter(|body| body.contains("cipassword")).count(), 1, "{params}");
        assert!(lab.sim.vm_named("new").unwrap().config["cipassword"].starts_with("$5$"), "{params}");
        lab.forget();
        assert!(!lab.ok(job).await.changed && lab.writes().is_empty(), "{params}");
    }
}

#[tokio::test]
async fn a_password_that_was_not_stored_is_not_applied() {
    for old in [None, Some("the-old-one")] {
        let lab = Lab::new().await;
        if let Some(old) = old {
            lab.ok(ensure(old)).await;
        }
        lab.forget();
        lab.sim.controls.faults.add(Rule::new(Fault::NoEffect));
        let finished = lab.run(ensure(PASSWORD)).await;
        assert!(finished.outcome.changes.is_empty(), "{finished:?}");
        let failure = finished.failure();
        assert!(
            failure.code == Code::NotApplied && failure.message.contains("cloud_init.password"),
            "{failure:?}"
        );
        assert_eq!(lab.writes().len(), 1);
    }
}

#[tokio::test]
async fn a_password_that_cannot_be_compared_is_written_once_by_each_job() {
    let lab = Lab::new().await;
    for stored in ["$y$j9T$salt$hash", "$5$rounds=999999999$salt$hash"] {
        lab.sim.set_config(WEB, "cipassword", Some(stored));
        lab.forget();
        lab.ok(ensure(PASSWORD)).await;
        assert_eq!(lab.kinds(), RESTART, "{stored}");
    }
    lab.forget();
    lab.sim.controls.faults.add(Rule::new(Fault::status(403)).path("/dump"));
    lab.ok(ensure(PASSWORD)).await;
    assert_eq!(lab.kinds(), RESTART);
}

#[tokio::test]
async fn a_transient_error_in_the_comparison_restarts_nothing() {
    let lab = Lab::new().await;
    lab.ok(ensure(PASSWORD)).await;
    let fault = lab.sim.controls.faults.add(Rule::new(Fault::status(503)).path("/dump").times(1));
    assert!(!lab.ok(ensure(PASSWORD)).await.changed);
    assert_eq!(fault.fired(), 1);
    assert_eq!(lab.kinds(), RESTART);
}

#[tokio::test]
async fn a_password_that_a_failed_task_left_behind_still_reaches_the_guest() {
    let lab = Lab::new().await;
    let task = lab.sim.controls.tasks.hold_next_of("qmconfig");
    let break_off = async {
        task.started().await;
        lab.sim.set_config(WEB, "cipassword", Some(PASSWORD));
        task.fail("cluster not ready - no quorum?");
    };
    tokio::join!(lab.ok(ensure(PASSWORD)), break_off);
    assert_eq!(lab.kinds(), ["shutdown", "start"]);
}

#[tokio::test]
async fn the_hash_is_read_only_if_both_the_job_and_the_vm_have_a_password() {
    let lab = Lab::new().await;
    let mut dry = ensure(PASSWORD);
    dry["dry_run"] = true.into();
    lab.ok(dry).await;
    lab.sim.set_config(WEB, "cipassword", Some("theirs"));
    lab.ok(on_web("update", json!({"spec": {"cloud_init": {"user": "me"}}}))).await;
    lab.ok(on_web("read", json!({}))).await;
    assert_eq!(dumps(&lab), 0);
}
