//! Somebody else's lock is waited for, and uses no attempts.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Next, Policy};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{Fault, Rule, proxmox::Power};
use vmjobs_tests::conformance::{POLICY, job};

use super::lab::{Lab, WEB, on_web, update};

fn describe() -> Value {
    update(json!({"description": "ours"}))
}

#[tokio::test]
async fn a_job_waits_for_a_backup_without_writing_and_then_runs() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "lock", Some("backup"));
    let (job, journal) = (job(describe()), MemoryJournal::default());
    let run = async || vmjobs_engine::run(&*lab.driver, &job, journal.record(), &journal, POLICY).await;
    for _ in 0..=POLICY.max_attempts {
        let next = run().await;
        assert!(matches!(&next, Next::Wait { reason, .. } if reason.contains("backup")), "{next:?}");
    }
    assert!(lab.writes().is_empty());
    lab.sim.set_config(WEB, "lock", None);
    let next = run().await;
    assert!(matches!(next, Next::Finish { status: Status::Succeeded, attempts: 1, .. }), "{next:?}");
    assert_eq!(lab.web().get("description"), Some("ours"));
}

#[tokio::test]
async fn a_lock_that_never_clears_ends_the_job_as_busy() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "lock", Some("backup"));
    let impatient = Policy { task_timeout: Duration::ZERO, ..POLICY };
    let next =
        vmjobs_engine::run(&*lab.driver, &job(describe()), None, &MemoryJournal::default(), impatient).await;
    let Next::Finish { status: Status::Failed, outcome, attempts: 1, .. } = next else { panic!("{next:?}") };
    assert_eq!(outcome.resource.unwrap().details["lock"], "backup");
    assert_eq!(outcome.error.unwrap().code, Code::Busy);
}

#[tokio::test]
async fn a_lock_that_only_the_write_meets_uses_no_attempt() {
    let file_lock = "can't lock file '/var/lock/qemu-server/lock-101.conf' - got timeout";
    for words in [file_lock, "VM is locked (backup)"] {
        let lab = Lab::new().await;
        let times = u64::from(POLICY.max_attempts) + 1;
        lab.sim.controls.faults.add(Rule::new(Fault::error(500, words)).writes().times(times));
        let finished = lab.run(describe()).await;
        assert_eq!((finished.status, finished.attempts), (Status::Succeeded, 1), "{words}");

        lab.sim.controls.tasks.hold_next_of("qmreset").fail(words);
        let finished = lab.run(on_web("reset", json!({}))).await;
        assert_eq!((finished.status, finished.attempts), (Status::Succeeded, 1), "{words}");
        assert_eq!(lab.kinds(), ["config", "reset"]);
    }
}

#[tokio::test]
async fn a_hibernated_vm_is_not_waited_for_and_can_be_resumed() {
    let lab = Lab::new().await;
    lab.sim.set_power(WEB, Power::Stopped);
    lab.sim.set_config(WEB, "lock", Some("suspended"));
    lab.refuses(describe(), Code::InvalidState, "hibernated").await;
    lab.ok(on_web("resume", json!({}))).await;
    assert_eq!((lab.web().power, lab.web().get("lock")), (Power::Running, None));
}
