//! `wait_for: ready` follows the MachineDeployment, in each release's way.

use std::time::Duration;

use serde_json::json;
use vmjobs_engine::{Call, Locator, Needs, Op, Progress, Request, Sent};
use vmjobs_schemas::Code;
use vmjobs_sim::rancher::{Release, VSPHERE_CONFIG};
use vmjobs_tests::wait::until_true;

use super::{config, edit_pools, new_workers, waiting};
use crate::kube::lab::{Lab, WORKERS};

#[tokio::test]
async fn without_wait_for_a_job_ends_when_the_change_is_stored() {
    let lab = Lab::rancher(None).await;
    lab.freeze(true).await;
    lab.update(json!({"quantity": 5})).await;
    assert_eq!(lab.happened(), ["update"]);
}

#[tokio::test]
async fn every_release_is_followed_until_its_machines_are_ready() {
    for release in [Release::V2_12, Release::V2_13, Release::V2_15] {
        let lab = Lab::rancher_of(None, release).await;
        lab.controls.tasks.set_duration(Duration::from_millis(40));
        // Long enough for the MachineDeployment's name to be cut, at a letter and at a dash.
        for pool in ["x".repeat(60), format!("{}-{}", "y".repeat(51), "z".repeat(10))] {
            let ready = lab.succeeds(waiting(&pool, new_workers(2), "60s")).await;
            assert_eq!(
                json!(ready.resource.unwrap().details),
                json!({"machines": 2, "ready": 2, "up_to_date": 2})
            );
        }
        lab.succeeds(waiting("workers", json!({"machine_config": config("large")}), "60s")).await;
        let effects = lab.controls.effects.on("prod/workers");
        assert!(
            effects.len() == 5 && effects.iter().all(|it| it.ended_us.is_some()),
            "{release:?}: {effects:?}"
        );

        lab.succeeds(waiting("workers", json!({"quantity": 0}), "60s")).await;
        assert_eq!(lab.list(release.machine()).await.len(), 7, "{release:?}");
        let pool = format!("prod/{}", "x".repeat(60));
        lab.succeeds(json!({"pool": pool, "action": "delete", "disruption": "restart", "params": {"wait_for": "ready"}})).await;
        assert_eq!(lab.list(release.machine()).await.len(), 5, "{release:?}");
    }
}

#[tokio::test]
async fn a_status_from_before_the_change_does_not_count() {
    let specs = [
        json!({"quantity": 3}),
        json!({"machine_config": config("large")}),
        json!({"machine_labels": {"a": "b"}}),
        json!({"drain_before_delete": true}),
        json!({"paused": true}),
        json!({"rolling_update": {"max_surge": 2}}),
        json!({"labels": {"a": "b"}}),
        json!({"annotations": {"a": "b"}}),
    ];
    let is_not_taken_up = async |spec| {
        let lab = Lab::rancher(None).await;
        let _unnoticed = lab.controls.tasks.hold_next_of("generate");
        lab.fails(waiting("workers", spec, "200ms"), Code::Timeout, "Rancher has not taken").await;
    };
    futures::future::join_all(specs.map(is_not_taken_up)).await;
}

#[tokio::test]
async fn a_config_with_the_same_content_needs_no_rollout_to_wait_for() {
    let lab = Lab::rancher(None).await;
    let twin = json!({"metadata": {"name": "twin"}, "cpuCount": "2", "template": "", "network": []});
    lab.create(VSPHERE_CONFIG, twin).await.unwrap();
    lab.succeeds(waiting("workers", json!({"machine_config": config("twin")}), "60s")).await;
    assert_eq!(lab.happened(), ["update"]);
}

#[tokio::test]
async fn a_stall_fails_with_what_rancher_says() {
    let lab = Lab::rancher(None).await;
    lab.create(VSPHERE_CONFIG, json!({"metadata": {"name": "broken"}, "template": "missing"})).await.unwrap();
    lab.fails(
        waiting("workers", json!({"machine_config": config("broken")}), "200ms"),
        Code::Timeout,
        "template 'missing' not found",
    )
    .await;

    let lab = Lab::rancher(None).await;
    let _stuck = lab.controls.tasks.hold_next_of("remove_machine");
    lab.fails(waiting("workers", json!({"quantity": 1}), "200ms"), Code::Timeout, "still being deleted: 1")
        .await;

    edit_pools(&lab, |pools| pools[0]["machineConfigRef"]["name"] = "gone".into()).await;
    lab.fails(
        waiting("workers", json!({"quantity": 4}), "200ms"),
        Code::Timeout,
        "RKECluster: VmwarevsphereConfig \"gone\"",
    )
    .await;
}

#[tokio::test]
async fn a_job_stops_waiting_once_its_change_is_undone() {
    let lab = Lab::rancher(None).await;
    let _stuck = lab.controls.tasks.hold_next_of("add_machine");
    let undo = async {
        let has_read_back = async || {
            let requests = lab.controls.requests.all();
            // The first look is the step's own.
            requests.iter().skip_while(|it| !it.write).filter(|it| it.path.ends_with("/machines")).count() > 1
        };
        until_true("the job to wait", has_read_back).await;
        edit_pools(&lab, |pools| pools[1]["quantity"] = 2.into()).await;
    };
    tokio::join!(
        lab.fails(
            waiting("workers", json!({"quantity": 3}), "60s"),
            Code::PreconditionFailed,
            "changed the pool again"
        ),
        undo
    );
}

#[tokio::test]
async fn a_change_to_a_stuck_cluster_fails_with_ranchers_reason_unless_it_frees_it() {
    let lab = Lab::rancher(None).await;
    edit_pools(&lab, |pools| pools[0]["cloudCredentialSecretName"] = "gone".into()).await;
    let (job, marker) = (lab.job(json!({"action": "update", "spec": {"quantity": 3}})), uuid::Uuid::new_v4());
    let (driver, spec) = (&lab.driver, job.spec_or_empty());
    let needs = Needs { spec: Some(spec), ..Needs::default() };
    let seen = driver.read(&Locator { name: WORKERS, pin: None }, &needs).await.unwrap();
    let request = Request {
        op: Op::Configure(spec),
        vm: WORKERS,
        done: &[],
        stopped_for_now: false,
        reverting: false,
        wants_running: false,
        options: Default::default(),
        marker,
        started: Default::default(),
    };
    let step = driver.translate(&request, &seen).unwrap().steps.remove(0).step;
    let after = |seconds| Call {
        vm: WORKERS,
        password: None,
        spec,
        marker,
        token: marker,
        elapsed: Duration::from_secs(seconds),
    };
    let Ok(Sent::Task(task)) = driver.send(&step, &after(0)).await else {
        panic!("the job does not follow it")
    };
    assert_eq!(driver.poll(&step, &task, &after(5)).await, Ok(Progress::Running));
    let Ok(Progress::Failed(fault)) = driver.poll(&step, &task, &after(60)).await else {
        panic!("it goes on")
    };
    assert!(
        fault.failure().code == Code::TaskFailed && fault.to_string().contains("\"gone\" not found"),
        "{fault}"
    );

    let cure = json!({"cloud_credential_secret_name": null});
    assert!(lab.succeeds(json!({"pool": "prod/control", "action": "update", "spec": cure})).await.changed);
    assert_eq!(driver.poll(&step, &task, &after(60)).await, Ok(Progress::DONE));
}
