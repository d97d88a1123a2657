//! Power, and the HA manager.

use std::time::Duration;

use serde_json::json;
use vmjobs_sim::proxmox::{Guest, Options, Power};

use super::{Lab, WEB_1, until};

#[tokio::test]
async fn a_reboot_ends_with_the_vm_down_and_the_node_starts_it_with_pending_values() {
    let lab = Lab::new().await;
    lab.configure(WEB_1, json!({"cores": 4})).await.data();
    assert_eq!(lab.run(WEB_1, "status/reset", json!({})).await, "OK");
    assert_eq!(lab.value(101, "cores").unwrap(), "2");

    let gap = lab.controls.tasks.hold_next_of("qmstart");
    assert_eq!(lab.run(WEB_1, "status/reboot", json!({})).await, "OK");
    assert_eq!(lab.post(WEB_1, "status/reboot", json!({})).await.refusal(), "500 VM 101 not running");
    gap.finish();
    until(async || (lab.vm(101)?.power == Power::Running).then_some(())).await;
    assert_eq!(lab.value(101, "cores").unwrap(), "4");
    assert_eq!(lab.controls.effects.kinds("web-1"), ["config", "reset", "reboot"]);
}

#[tokio::test]
async fn repeating_a_start_fails_in_its_task_and_repeating_a_stop_does_nothing() {
    let lab = Lab::new().await;
    assert_eq!(lab.run(WEB_1, "status/start", json!({})).await, "VM 101 already running");
    for _ in 0..2 {
        assert_eq!(lab.run(WEB_1, "status/stop", json!({})).await, "OK");
    }
    lab.configure(WEB_1, json!({"cores": 100})).await.data();
    assert_eq!(lab.run(WEB_1, "status/start", json!({})).await, "MAX 64 vcpus allowed per VM on this node");
    assert_eq!(lab.controls.effects.kinds("web-1"), ["stop", "config"]);
}

#[tokio::test]
async fn a_paused_vm_still_counts_as_running() {
    let lab = Lab::new().await;
    for (action, qmp_status) in [("suspend", "paused"), ("resume", "running")] {
        assert_eq!(lab.run(WEB_1, &format!("status/{action}"), json!({})).await, "OK");
        let status = lab.get(&format!("{WEB_1}/status/current")).await;
        assert_eq!((&status["status"], &status["qmpstatus"]), (&json!("running"), &json!(qmp_status)));
    }
}

#[tokio::test]
async fn a_guest_that_ignores_shutdown_goes_down_only_by_force() {
    let lab = Lab::new().await;
    lab.set_guest(101, Guest { ignores_shutdown: true, ..Guest::default() });
    assert_eq!(
        lab.run(WEB_1, "status/shutdown", json!({"timeout": 0})).await,
        "VM quit/powerdown failed - got timeout"
    );
    assert_eq!(lab.run(WEB_1, "status/shutdown", json!({"timeout": 0, "forceStop": 1})).await, "OK");

    lab.set_power(101, Power::Running);
    let shutdown = lab.post(WEB_1, "status/shutdown", json!({"timeout": 3600})).await.data();
    assert_eq!(lab.run(WEB_1, "status/stop", json!({"overrule-shutdown": 1})).await, "OK");
    assert_eq!(lab.exit_status(&shutdown).await, "received interrupt");
    assert_eq!(lab.controls.effects.kinds("web-1"), ["shutdown", "stop"]);
}

#[tokio::test]
async fn a_running_task_keeps_others_from_the_file_lock() {
    let lab = Lab::with(Options { lock_timeout: Duration::from_millis(20), ..Options::default() }).await;
    let held = lab.controls.tasks.hold_next();
    lab.post(WEB_1, "status/shutdown", json!({})).await.data();
    held.started().await;
    let refused = lab.configure(WEB_1, json!({"onboot": 1})).await;
    assert_eq!(refused.reason, "can't lock file '/var/lock/qemu-server/lock-101.conf' - got timeout");
}

#[tokio::test]
async fn an_ha_task_is_over_before_the_vm_has_moved() {
    let lab = Lab::new().await;
    lab.set_ha(101, true);
    let held = lab.controls.tasks.hold_next_of("qmigrate");
    let upid = lab.post(WEB_1, "migrate", json!({"target": "pve2", "online": 1})).await.data();
    assert!(upid.as_str().unwrap().contains(":hamigrate:"));
    assert_eq!((lab.exit_status(&upid).await, lab.vm(101).unwrap().node), ("OK".into(), "pve1".into()));
    held.finish();
    until(async || (lab.vm(101)?.node == "pve2").then_some(())).await;

    assert_eq!(lab.run("/nodes/pve2/qemu/101", "status/shutdown", json!({})).await, "OK");
    until(async || (lab.vm(101)?.power == Power::Stopped).then_some(())).await;
}
