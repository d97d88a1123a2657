//! A node that lags behind its tasks: in cleaning up after a stop, and in seeing a file that another node made.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Next};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::proxmox::{Power, TOKEN};
use vmjobs_tests::{
    conformance::{POLICY, job, resume},
    wait::until_true,
};

use super::lab::{Lab, WEB, clone_as, driver, on_web, update};

fn restart() -> Value {
    on_web("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"}))
}

async fn lab(start_delay: Value) -> Lab {
    let mut lab = Lab::with(|options| options.lock_timeout = Duration::from_millis(20)).await;
    lab.driver = driver(&json!({"url": lab.sim.url(), "token": TOKEN, "start_delay": start_delay})).unwrap();
    lab
}

fn met_a_lock(lab: &Lab) -> bool {
    lab.sim.controls.requests.writes().iter().any(|write| write.status == Some(500))
}

#[tokio::test]
async fn a_start_lets_the_cleanup_go_first_so_that_the_next_job_meets_no_lock() {
    let rebooting = on_web("reboot", json!({"params": {"force": true}}));
    for (earlier, starting) in
        [(None, restart()), (None, rebooting), (Some(on_web("stop", json!({}))), on_web("start", json!({})))]
    {
        let lab = lab("1h".into()).await;
        let cleanup = lab.sim.controls.tasks.hold_next_of("cleanup");
        if let Some(stop) = earlier {
            lab.ok(stop).await;
        }
        let (job, journal) = (job(starting), MemoryJournal::default());
        let next = vmjobs_engine::run(&*lab.driver, &job, None, &journal, POLICY).await;
        assert!(matches!(&next, Next::Wait { reason, .. } if reason.contains("cleaning up")), "{next:?}");
        assert_eq!(lab.web().power, Power::Stopped);

        cleanup.finish();
        lab.sim.set_clock_offset(3600);
        let finished = resume(&*lab.driver, &job, &journal).await;
        assert_eq!(
            (finished.status, finished.attempts, lab.web().power),
            (Status::Succeeded, 1, Power::Running)
        );
        lab.ok(update(json!({"description": "next"}))).await;
        assert!(!met_a_lock(&lab));
    }
}

#[tokio::test]
async fn by_default_a_vm_stays_off_for_two_seconds_or_more() {
    let lab = lab(Value::Null).await;
    lab.ok(restart()).await;
    let effects = lab.sim.controls.effects.all();
    let [.., stop, start] = &effects[..] else { panic!("{effects:?}") };
    assert!(start.started_us - stop.ended_us.unwrap() >= 2_000_000, "{effects:?}");
}

#[tokio::test]
async fn a_cleanup_that_comes_too_late_costs_the_next_job_no_attempt() {
    let lab = lab("0s".into()).await;
    let [cleanup, locked] =
        ["cleanup", "cleanup:locked"].map(|name| lab.sim.controls.tasks.hold_next_of(name));
    lab.ok(restart()).await;
    cleanup.finish();
    locked.started().await;
    let unlock = async {
        until_true("the lock to be met", async || met_a_lock(&lab)).await;
        locked.finish();
    };
    let (finished, ()) = tokio::join!(lab.run(update(json!({"description": "next"}))), unlock);
    assert_eq!((finished.status, finished.attempts), (Status::Succeeded, 1));
}

#[tokio::test]
async fn a_new_clones_file_is_waited_for_and_an_old_vms_is_not() {
    let lab = Lab::new().await;
    let missing = |id| format!("volume 'nfs:{id}/vm-{id}-disk-0.qcow2' does not exist");
    ["resize", "qmstart"]
        .iter()
        .for_each(|kind| lab.sim.controls.tasks.hold_next_of(kind).fail(missing(100)));
    let finished =
        lab.run(clone_as("new", json!({"disks": {"scsi0": {"size": "20GiB"}}, "power": "running"}))).await;
    assert_eq!((finished.status, finished.attempts), (Status::Succeeded, 1), "{finished:?}");

    lab.ok(on_web("stop", json!({}))).await;
    lab.sim.controls.tasks.hold_next_of("qmstart").fail(missing(WEB));
    assert_eq!(lab.run(on_web("start", json!({}))).await.failure().code, Code::TaskFailed);
}

#[tokio::test]
async fn a_file_that_stays_missing_ends_the_wait() {
    let lab = Lab::new().await;
    lab.sim.set_config(WEB, "scsi1", Some("local:101/vm-101-disk-1.qcow2,size=1G"));
    lab.sim.set_volume("pve1", "local:101/vm-101-disk-1.qcow2", None);
    lab.sim.set_power(WEB, Power::Stopped);
    let (job, journal) = (job(on_web("start", json!({}))), MemoryJournal::default());
    let next = vmjobs_engine::run(&*lab.driver, &job, None, &journal, POLICY).await;
    assert!(matches!(next, Next::Wait { .. }), "{next:?}");
    lab.sim.set_clock_offset(90);
    assert_eq!(resume(&*lab.driver, &job, &journal).await.failure().code, Code::TaskFailed);
}
