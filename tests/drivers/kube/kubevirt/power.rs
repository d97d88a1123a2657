//! Run strategies, restarts, and knowing when the cluster is done or stuck.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{Call, Progress};
use vmjobs_schemas::{Code, Power};
use vmjobs_sim::kubevirt::{Options, VM, VMI, sample_vm};
use vmjobs_tests::conformance::World;

use crate::kube::lab::{Lab, WEB};

async fn run_fields(lab: &Lab) -> Value {
    let vm = lab.get(VM, WEB).await.unwrap();
    json!([vm["spec"]["running"], vm["spec"]["runStrategy"]])
}

fn restartable(spec: Value) -> Value {
    json!({"action": "update", "spec": spec, "disruption": "restart"})
}

#[tokio::test]
async fn an_older_vm_keeps_running_until_it_needs_a_strategy() {
    let lab = Lab::kubevirt(None).await;
    let mut vm = sample_vm(WEB, "");
    vm["spec"].as_object_mut().unwrap().remove("runStrategy");
    vm["spec"]["running"] = true.into();
    lab.add_vm(vm).await;
    assert_eq!(lab.state().await["kubevirt"]["run_strategy"], "Always");
    lab.succeeds(json!({"action": "stop"})).await;
    assert_eq!(run_fields(&lab).await, json!([false, null]));
    lab.update(json!({"kubevirt": {"run_strategy": "Manual"}})).await;
    assert_eq!(run_fields(&lab).await, json!([null, "Manual"]));
    assert_eq!(lab.happened(), ["stop"]);
}

#[tokio::test]
async fn the_owners_run_strategy_survives_a_stop_and_a_start() {
    for strategy in ["Manual", "RerunOnFailure"] {
        let lab = Lab::with_vm(strategy).await;
        for action in ["stop", "stop", "start", "start", "reboot"] {
            lab.succeeds(json!({"action": action})).await;
            assert_eq!(run_fields(&lab).await, json!([null, strategy]));
        }
        assert_eq!(lab.happened(), ["stop", "start", "stop", "start"]);
    }
}

#[tokio::test]
async fn every_run_strategy_leads_to_every_other() {
    const STRATEGIES: [&str; 5] = ["Always", "Halted", "Manual", "RerunOnFailure", "Once"];
    for (from, to) in STRATEGIES.into_iter().flat_map(|from| STRATEGIES.map(|to| (from, to))) {
        for power in ["running", "stopped"] {
            let lab = Lab::with_vm(from).await;
            let spec = json!({"power": power, "kubevirt": {"run_strategy": to}});
            let impossible = match power {
                "running" => to == "Halted",
                _ => matches!(to, "Always" | "Once") || (to == "RerunOnFailure" && from != to),
            };
            if impossible {
                lab.refuses(restartable(spec), Code::InvalidSpec, "power").await;
                continue;
            }
            lab.update(spec.clone()).await;
            crate::kube::lab::assert_contains(&lab.state().await, &spec);
            assert!(lab.happened().len() <= 1, "{from} to {to}, {power}: {:?}", lab.happened());
        }
    }
}

#[tokio::test]
async fn halting_a_running_vm_needs_permission() {
    let lab = Lab::with_vm("Always").await;
    let spec = json!({"labels": {"a": "b"}, "kubevirt": {"run_strategy": "Halted"}});
    lab.refuses(json!({"action": "update", "spec": spec}), Code::DisruptionNotAllowed, "restart").await;
    lab.refuses(json!({"action": "delete"}), Code::DisruptionNotAllowed, "force").await;
}

#[tokio::test]
async fn reboot_required_is_the_clusters_word() {
    for (stage, spec, required) in [
        (false, json!({"cpu": {"sockets": 2}, "memory": "4GiB"}), false),
        (false, json!({"nics": {"b": {"network": "net-b"}}}), false),
        (false, json!({"cpu": {"cores": 4}}), true),
        (false, json!({"memory": "1GiB"}), true),
        (true, json!({"cpu": {"sockets": 2}}), true),
    ] {
        let lab = Lab::kubevirt_with(None, Options { stage, vms: 2, ..Options::default() }).await;
        let forecast =
            lab.succeeds(json!({"vm": "vm-1", "action": "update", "spec": spec, "dry_run": true})).await;
        assert_eq!(forecast.reboot_required, required && !stage, "{spec}");
        let staged = lab.succeeds(json!({"vm": "vm-1", "action": "update", "spec": spec})).await;
        assert_eq!((staged.reboot_required, staged.disruptive), (required, false), "{spec}");
        let applied = lab
            .succeeds(json!({"vm": "vm-2", "action": "update", "spec": spec, "disruption": "restart"}))
            .await;
        assert_eq!((applied.reboot_required, applied.disruptive), (false, required), "{spec}");
        assert_eq!(["vm-1", "vm-2"].map(|vm| lab.controls.effects.count(vm, "stop")), [0, required.into()]);
    }
}

#[tokio::test]
async fn a_hotplug_succeeds_though_the_observed_generation_lags() {
    let lab = Lab::with_vm("Always").await;
    let outcome = lab.update(json!({"cpu": {"sockets": 2}})).await;
    assert_eq!((outcome.warnings, outcome.reboot_required), (vec![], false));
    let vm = lab.get(VM, WEB).await.unwrap();
    assert_ne!(vm["status"]["observedGeneration"], vm["metadata"]["generation"]);
}

#[tokio::test]
async fn a_hotplug_that_never_ends_is_reported_as_staged_or_finished_by_a_restart() {
    for (disruption, effects) in [("none", &["update"][..]), ("restart", &["update", "stop", "start"])] {
        let lab = Lab::with_vm("Always").await;
        let _stuck = lab.controls.tasks.hold_next_of("hotplug");
        let outcome = lab
            .succeeds(json!({"action": "update", "spec": {"memory": "4GiB"}, "disruption": disruption}))
            .await;
        assert_eq!(outcome.reboot_required, disruption == "none");
        assert!(outcome.warnings[0].contains("hotplug has not finished"));
        assert_eq!(lab.happened(), effects);
    }
}

#[tokio::test]
async fn a_change_is_not_called_live_before_the_controller_has_seen_it() {
    let lab = Lab::with_vm("Always").await;
    lab.freeze(true).await;
    let outcome = lab.update(json!({"cpu": {"cores": 4}})).await;
    assert!(outcome.reboot_required && outcome.warnings[0].contains("has not looked"));
}

#[tokio::test]
async fn a_staged_change_restarts_the_vm_only_for_a_job_that_asks_for_it() {
    let lab = Lab::with_vm("Always").await;
    lab.update(json!({"cpu": {"cores": 4}})).await;
    assert!(lab.succeeds(restartable(json!({"labels": {"a": "b"}, "memory": "2GiB"}))).await.reboot_required);
    assert!(!lab.succeeds(restartable(json!({"cpu": {"cores": 4}}))).await.reboot_required);
    assert_eq!(lab.happened(), ["update", "update", "stop", "start"]);
}

#[tokio::test]
async fn a_vm_that_cannot_be_scheduled_fails_with_the_reason_and_can_be_fixed() {
    let lab = Lab::with_vm("Halted").await;
    let too_large = json!({"action": "update", "spec": {"memory": "512GiB", "power": "running"}});
    lab.fails(
        too_large,
        Code::TaskFailed,
        "ErrorUnschedulable: 0/3 nodes are available: 3 Insufficient memory",
    )
    .await;
    assert_eq!(lab.power().await, Some(Power::Stopped), "it would start by itself once there is room");
    lab.fails(json!({"action": "start"}), Code::TaskFailed, "Insufficient memory").await;
    assert_eq!(lab.power().await, Some(Power::Stopped));
    lab.update(json!({"memory": "2GiB", "power": "running"})).await;
    assert_eq!(lab.power().await, Some(Power::Running));
}

#[tokio::test]
async fn an_image_that_cannot_be_imported_fails_with_the_reason() {
    let lab = Lab::kubevirt(None).await;
    let spec = json!({"memory": "1GiB", "image": "https://example.com/missing.img", "disks": {"root": {"size": "5GiB"}}});
    let finished = lab.run(json!({"action": "create", "spec": spec})).await;
    assert_eq!(
        finished.outcome.resource.as_ref().map(|it| it.id.as_str()),
        Some(WEB),
        "the half-built VM can be found"
    );
    assert!(finished.failure().message.contains("expected status code 200, got 404"));
    lab.fails(json!({"action": "start"}), Code::TaskFailed, "got 404").await;
}

#[tokio::test]
async fn a_vm_that_only_the_instances_webhook_refuses_fails_with_the_reason() {
    let lab = Lab::with_vm("Halted").await;
    lab.patch(VM, WEB, json!({"spec": {"template": {"spec": {"domain": {"memory": null}}}}})).await.unwrap();
    lab.fails(json!({"action": "start"}), Code::TaskFailed, "no memory requested").await;
}

#[tokio::test]
async fn a_slow_import_is_not_a_failure() {
    let lab = Lab::kubevirt(None).await;
    lab.controls.tasks.set_duration(Duration::from_millis(400));
    let created = lab
        .succeeds(json!({"action": "create", "spec": super::full_spec(), "params": {"wait_for": "address"}}))
        .await;
    assert_eq!(created.resource.unwrap().addresses.len(), 3);
}

#[tokio::test]
async fn a_guest_that_ignores_a_shutdown_is_cut_off_only_with_force() {
    for strategy in ["Always", "Manual"] {
        let lab = Lab::with_vm(strategy).await;
        let _deaf = lab.controls.tasks.hold_next_of("stop");
        lab.fails(
            json!({"action": "stop", "params": {"timeout": "100ms"}}),
            Code::Timeout,
            "did not shut down",
        )
        .await;
        assert!(lab.get(VMI, WEB).await.is_some());
        let forced =
            lab.succeeds(json!({"action": "stop", "params": {"timeout": "100ms", "force": true}})).await;
        assert_eq!(forced.steps, ["cut the power"], "the guest has been asked already");
        assert_eq!(lab.power().await, Some(Power::Stopped));
    }
}

#[tokio::test]
async fn kubevirt_is_given_no_cause_to_cut_the_power_of_a_job_without_force() {
    let lab = Lab::with_vm("Always").await;
    for action in ["pause", "reboot", "pause", "stop"] {
        lab.succeeds(json!({"action": action})).await;
    }
    assert_eq!(lab.happened(), ["pause", "resume", "stop", "start", "pause", "resume", "stop"]);

    let at_once =
        json!({"runStrategy": "Always", "template": {"spec": {"terminationGracePeriodSeconds": 0}}});
    lab.patch(VM, WEB, json!({"spec": at_once})).await.unwrap();
    for job in
        [json!({"action": "stop"}), json!({"action": "reboot"}), restartable(json!({"cpu": {"cores": 4}}))]
    {
        lab.refuses(job, Code::DisruptionNotAllowed, "set params.force").await;
    }
    lab.succeeds(json!({"action": "delete", "params": {"force": true}})).await;

    lab.succeeds(json!({"action": "create", "spec": {"memory": "1GiB", "power": "running"}})).await;
    assert_eq!(lab.get(VMI, WEB).await.unwrap()["spec"]["terminationGracePeriodSeconds"], 3600);
    let _deaf = lab.controls.tasks.hold_next_of("stop");
    lab.patch(VMI, WEB, json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}})).await.unwrap();
    lab.delete(VMI, WEB).await.unwrap();
    assert_eq!(poll(&lab, &json!({"state": "running", "after": null}), 3000).await, Progress::Running);
    let deleted = lab.succeeds(json!({"action": "delete", "params": {"force": true}})).await;
    assert_eq!(deleted.steps, ["cut the power", "delete"]);
}

#[tokio::test]
async fn a_shutdown_that_outlasts_the_grace_period_is_not_called_clean() {
    let lab = Lab::with_vm("Halted").await;
    let until = json!({"state": "stopped", "within": "1m", "then_force": false, "cut_after": "30s"});
    for (seconds, warns) in [(29, false), (31, true)] {
        let Progress::Done(completion) = poll(&lab, &until, seconds).await else { panic!("the VM is off") };
        assert_eq!(completion.warning.is_some_and(|it| it.contains("may have cut its power")), warns);
    }
}

/// What the driver makes of a step that has waited this long for `until`.
pub async fn poll(lab: &Lab, until: &Value, seconds: u64) -> Progress {
    let (job, marker) = (lab.job(json!({"action": "start"})), uuid::Uuid::new_v4());
    let elapsed = Duration::from_secs(seconds);
    let call = Call { vm: WEB, password: None, spec: job.spec_or_empty(), marker, token: marker, elapsed };
    let step = json!({"act": {"act": "ask", "order": "start", "boot": null}, "until": until});
    lab.driver.poll(&step, "", &call).await.unwrap()
}

#[tokio::test]
async fn only_an_address_at_which_a_guest_can_be_reached_counts() {
    let lab = Lab::with_vm("Always").await;
    let wait = json!({"action": "read", "params": {"wait_for": "address", "timeout": "10ms"}});
    let own_making = json!([{"ipAddress": "169.254.3.4", "ipAddresses": ["fe80::1", "127.0.0.1"]}]);
    lab.patch(VMI, WEB, json!({"status": {"interfaces": own_making}})).await.unwrap();
    lab.fails(wait.clone(), Code::Timeout, "has reported none").await;
    lab.freeze(true).await;
    let pods = json!({"phase": "Scheduled", "interfaces": [{"ipAddress": "10.0.0.2"}]});
    lab.patch(VMI, WEB, json!({"status": pods})).await.unwrap();
    lab.fails(wait, Code::Timeout, "wait_for").await;
}

#[tokio::test]
async fn a_forced_reboot_gets_past_a_guest_that_ignores_it() {
    for strategy in ["Always", "Manual"] {
        let lab = Lab::with_vm(strategy).await;
        let _deaf = lab.controls.tasks.hold_next_of("stop");
        let forced =
            lab.succeeds(json!({"action": "reboot", "params": {"timeout": "100ms", "force": true}})).await;
        assert_eq!(forced.steps, ["stop", "cut the power", "start again"]);
        assert_eq!(
            (lab.power().await, run_fields(&lab).await),
            (Some(Power::Running), json!([null, strategy]))
        );
    }
}

#[tokio::test]
async fn harvester_is_left_no_run_strategy_to_rewrite() {
    let lab = Lab::kubevirt_with(None, Options { harvester: true, ..Options::default() }).await;
    lab.add_vm(sample_vm(WEB, "Halted")).await;
    lab.update(json!({"kubevirt": {"run_strategy": "Manual"}})).await;
    assert_eq!((run_fields(&lab).await, lab.happened()), (json!([null, "Manual"]), vec![]));
    for (strategy, started) in [("Manual", "Always"), ("RerunOnFailure", "RerunOnFailure")] {
        for strategy in [strategy, "Halted"] {
            lab.succeeds(restartable(json!({"kubevirt": {"run_strategy": strategy}}))).await;
        }
        lab.succeeds(json!({"action": "start"})).await;
        assert_eq!(run_fields(&lab).await, json!([null, started]));
    }
}

#[tokio::test]
async fn actions_on_a_vm_that_is_off_are_refused() {
    let lab = Lab::with_vm("Halted").await;
    for action in ["reboot", "reset", "pause", "resume", "migrate"] {
        lab.refuses(json!({"action": action}), Code::InvalidState, "stopped").await;
    }
}

#[tokio::test]
async fn a_running_vm_is_not_restarted_for_a_disk_that_cannot_be_filled() {
    let lab = Lab::with_vm("Always").await;
    let spec = json!({"disks": {"data": {"size": "5GiB", "image": "https://example.com/missing.img"}}});
    lab.fails(restartable(spec), Code::TaskFailed, "got 404").await;
    assert_eq!(lab.happened(), ["update", "update"], "it is added, and taken out again");
}

#[tokio::test]
async fn a_vm_that_still_waits_for_its_first_boot_stays_stopped() {
    let lab = Lab::kubevirt(None).await;
    let importing = lab.controls.tasks.hold_next_of("import");
    lab.add_vm(sample_vm(WEB, "RerunOnFailure")).await;
    assert!(lab.succeeds(json!({"action": "stop"})).await.changed);
    importing.finish();
    lab.settle().await;
    assert_eq!((lab.power().await, lab.happened()), (Some(Power::Stopped), vec![]));
}

#[tokio::test]
async fn a_guest_whose_agent_does_not_come_back_gets_its_old_values() {
    let lab = Lab::with_vm("Always").await;
    let (before, mut job) = (lab.state().await, restartable(json!({"cpu": {"model": "pentium3"}})));
    (job["verify"], job["on_failure"]) = (json!({"agent": true, "timeout": "1s"}), "revert".into());
    let outcome = lab.run(job).await.outcome;
    assert_eq!(outcome.error.unwrap().code, Code::Unhealthy);
    assert_eq!((outcome.reverted, outcome.health), (true, Some(vmjobs_schemas::Health::Healthy)));
    assert_eq!(lab.state().await, before);
}
