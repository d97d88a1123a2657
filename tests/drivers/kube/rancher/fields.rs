//! Each field writes and reads back, and no write touches another pool.

use futures::future::join_all;
use serde_json::{Value, json};
use vmjobs_schemas::{Code, Job, Status};
use vmjobs_sim::kube::SECRET;
use vmjobs_sim::rancher::{CLUSTER, VSPHERE_CONFIG, sample_cluster, sample_pool};
use vmjobs_tests::conformance::apply;

use super::{config, disruptive, edit_pools, forced, full_spec, new_workers, pools};
use crate::kube::api_server::{Real, real, real_with_schemas, shipped_rbac};
use crate::kube::lab::{Lab, assert_contains, garble, random_spec};
use crate::kube::wire::Canned;

async fn round_trip(real: Option<&Real>) {
    let lab = Lab::rancher(real).await;
    let mut spec = full_spec();
    let credentials = "cattle-global-data";
    if let Some(real) = real {
        real.create("/api/v1/namespaces", json!({"metadata": {"name": credentials}})).await;
        let rbac = shipped_rbac("rancher-credentials").replace("fleet-default", &lab.namespace);
        real.apply_rbac(credentials, &rbac, &lab.namespace).await;
    }
    lab.create(SECRET, json!({"metadata": {"name": "cc-example", "namespace": credentials}})).await.unwrap();
    spec["cloud_credential_secret_name"] = format!("{credentials}:cc-example").into();

    let job = json!({"pool": "prod/gpu", "action": "create", "spec": spec, "params": {"wait_for": "ready"}});
    assert_eq!(lab.succeeds(job).await.state.as_ref(), Some(&spec));
    assert!(
        !lab.succeeds(disruptive("gpu", spec)).await.changed,
        "though Rancher has respelled the durations"
    );
    let stored = json!({
        "name": "gpu", "quantity": 2, "machineConfigRef": config("large"), "workerRole": true,
        "drainBeforeDelete": true, "drainBeforeDeleteTimeout": "5m0s",
        "rollingUpdate": {"maxUnavailable": 1, "maxSurge": "25%"}, "taints": full_spec()["taints"],
        "nodeStartupTimeout": "1h30m0s", "unhealthyNodeTimeout": "1m30s", "maxUnhealthy": "2", "unhealthyRange": "[1-3]",
        "labels": {"gpu": "true"}, "machineDeploymentLabels": {"team": "ml"},
        "machineDeploymentAnnotations": {"example.com/owner": "ML Team"},
    });
    assert_contains(&pools(&lab).await[2], &stored);
    assert!(lab.controls.requests.writes()[0].query.contains("fieldValidation=Strict"));
}

#[tokio::test]
async fn a_full_spec_reads_back_and_then_plans_nothing() {
    round_trip(None).await;
}

#[tokio::test]
async fn a_full_spec_passes_the_vendors_schema_under_strict_validation() {
    let Some(real) = real_with_schemas() else { return };
    round_trip(Some(real)).await;
}

#[tokio::test]
async fn the_example_runs() {
    let lab = Lab::rancher(None).await;
    assert!(lab.run_example().await.iter().all(|outcome| outcome.changed));
    assert_eq!(pools(&lab).await[2]["quantity"], 1);
}

#[tokio::test]
async fn values_are_sent_as_rancher_can_use_them() {
    let lab = Lab::rancher(None).await;
    let spec = json!({"rolling_update": {"max_surge": "2"}, "drain_before_delete_timeout": "1d", "taints": [{"key": "a"}]});
    lab.succeeds(forced("workers", spec)).await;
    let taints = json!([{"key": "a", "effect": "NoSchedule"}]);
    let sent =
        json!({"rollingUpdate": {"maxSurge": 2}, "drainBeforeDeleteTimeout": "86400s", "taints": taints});
    assert_contains(&pools(&lab).await[1], &sent);

    lab.succeeds(disruptive("idle", new_workers(0))).await;
    lab.succeeds(disruptive("single", json!({"worker_role": true, "machine_config": config("small")}))).await;
    let stored = pools(&lab).await;
    assert_eq!((&stored[2]["quantity"], &stored[3]["quantity"]), (&json!(0), &json!(1)));
}

#[tokio::test]
async fn a_pool_that_froze_its_cluster_can_be_fixed() {
    let lab = Lab::rancher(None).await;
    edit_pools(&lab, |pools| pools[1]["rollingUpdate"] = json!({"maxSurge": "1"})).await;
    let fix = json!({"action": "update", "spec": {"rolling_update": {"max_surge": 1}}, "params": {"wait_for": "ready"}});
    assert!(lab.succeeds(fix).await.changed);
}

#[test]
fn what_rancher_would_store_and_choke_on_is_refused_offline() {
    for (spec, words) in [
        (json!({"quantity": -1}), "not negative"),
        (json!({"quantity": 3_000_000_000u32}), "too large"),
        (json!({"machine_config": null}), "no default"),
        (json!({"machine_config": {"kind": "a/b", "name": "x"}}), "a kind such as"),
        (json!({"cloud_credential_secret_name": "a:b:c"}), "lower-case"),
        (json!({"taints": [{"key": "a", "effect": "NoSchedul"}]}), "did you mean `NoSchedule`"),
        (json!({"taints": [{"key": "a"}, {"key": "a", "value": "b"}]}), "repeats"),
        (json!({"unhealthy_range": "1-3"}), "brackets"),
        (json!({"unhealthy_range": "[3-1]"}), "range"),
        (json!({"max_unhealthy": "-1%"}), "percentage"),
        (json!({"node_drain_timeout": 300}), "did you mean `drain_before_delete_timeout`"),
        (json!({"node_startup_timeout": 300}), "unit"),
        (json!({"machine_labels": {"a b": "c"}}), "a key is"),
    ] {
        let job = json!({"key": "k", "target": "t", "pool": "prod/a", "action": "update", "spec": spec});
        let problem = Job::from_value(job).unwrap_err().to_string();
        assert!(problem.starts_with("spec.") && problem.contains(words), "{problem}");
    }
}

#[tokio::test]
async fn what_would_freeze_the_cluster_or_be_ignored_is_refused_before_any_write() {
    use Code::{InvalidSpec, NotFound, Unsupported};
    let lab = Lab::rancher(None).await;
    let other = lab.create(CLUSTER, json!({"metadata": {"name": "imported"}, "spec": {}})).await.unwrap();
    lab.create(VSPHERE_CONFIG, VSPHERE_CONFIG.child_of(&other, "theirs")).await.unwrap();
    for (pool, spec, code, words) in [
        ("new", json!({"machine_config": config("small")}), InvalidSpec, "needs `etcd_role`"),
        ("new", json!({"worker_role": true}), InvalidSpec, "machine_config"),
        ("Bad_Name", new_workers(1), InvalidSpec, "lower-case"),
        (&"x".repeat(64), new_workers(1), InvalidSpec, "63"),
        ("workers", json!({"machine_config": config("gone")}), NotFound, "VmwarevsphereConfig gone"),
        (
            "new",
            json!({"worker_role": true, "machine_config": {"kind": "NoSuchConfig", "name": "small"}}),
            NotFound,
            "NoSuchConfig",
        ),
        (
            "workers",
            json!({"machine_config": config("theirs")}),
            InvalidSpec,
            "belongs to the cluster imported",
        ),
        (
            "workers",
            json!({"cloud_credential_secret_name": "cattle-global-data:cc-gone"}),
            NotFound,
            "cc-gone",
        ),
        (
            "workers",
            json!({"cloud_credential_secret_name": "lab:vsphere"}),
            InvalidSpec,
            "cattle-global-data:",
        ),
        (
            "workers",
            json!({"unhealthy_node_timeout": "5m", "node_startup_timeout": "10s"}),
            InvalidSpec,
            "30s",
        ),
        (
            "new",
            json!({"worker_role": true, "machine_config": config("small"), "paused": true}),
            InvalidSpec,
            "first machine",
        ),
        ("workers", json!({"annotations": {"cluster.x-k8s.io/paused": ""}}), Unsupported, "use `paused`"),
        ("workers", json!({"etcd_role": true}), Unsupported, "only relabel"),
        ("workers", json!({"rolling_update": {"max_surge": "0%"}}), InvalidSpec, "both be 0"),
        ("workers", json!({"max_unhealthy": 1}), InvalidSpec, "unhealthy_node_timeout"),
    ] {
        lab.refuses(disruptive(pool, spec), code, words).await;
    }
    let create = |pool: &str| json!({"pool": pool, "action": "create", "spec": new_workers(1)});
    lab.refuses(create("imported/a"), Unsupported, "was imported").await;
    lab.refuses(create("nowhere/a"), NotFound, "cluster nowhere").await;
    lab.create(CLUSTER, sample_cluster("prod-eu", &[sample_pool("a", 0, &["worker"])])).await.unwrap();
    lab.refuses(create("prod/eu-a"), InvalidSpec, "of the cluster prod-eu").await;
    lab.refuses(create("prod/workers"), Code::AlreadyExists, "prod/workers").await;

    edit_pools(&lab, |pools| {
        (pools[1]["autoscalingMinSize"], pools[1]["autoscalingMaxSize"]) = (1.into(), 9.into())
    })
    .await;
    lab.refuses(disruptive("workers", json!({"quantity": 5})), Unsupported, "autoscaler").await;
}

#[tokio::test]
async fn ranchers_own_keys_stay_when_a_map_is_emptied() {
    let lab = Lab::rancher(None).await;
    let ranchers = json!({"cattle.io/os": "linux", "node.rancher.io/a": "b"});
    let set = async |labels| lab.succeeds(forced("workers", json!({"machine_labels": labels}))).await;
    set(ranchers.clone()).await;
    set(json!({"team": "web", "notcattle.io/a": "b"})).await;
    assert_eq!(set(Value::Null).await.state.unwrap()["machine_labels"], ranchers);
}

#[tokio::test]
async fn removing_a_pool_leaves_the_others_exactly_as_they_were() {
    let lab = Lab::rancher(real()).await;
    lab.succeeds(disruptive("gpu", full_spec())).await;
    edit_pools(&lab, |pools| pools[2]["hostnameLengthLimit"] = 15.into()).await;
    let before = pools(&lab).await;
    assert!(before[2]["dynamicSchemaSpec"].is_string());
    lab.succeeds(json!({"action": "delete", "disruption": "restart"})).await;
    assert_eq!(pools(&lab).await, json!([before[0], before[2]]));
    assert!(!lab.succeeds(json!({"action": "delete"})).await.changed);
}

#[tokio::test]
async fn jobs_on_different_pools_of_one_cluster_lose_nothing() {
    let lab = Lab::rancher(real()).await;
    let names = Vec::from_iter((0..4).map(|number| format!("pool-{number}")));
    let add_and_label = async |name: &String| {
        lab.succeeds(disruptive(name, new_workers(0))).await;
        lab.succeeds(disruptive(name, json!({"labels": {"name": name}}))).await;
    };
    join_all(names.iter().map(add_and_label)).await;
    assert!(
        lab.controls.requests.writes().iter().any(|write| write.status == Some(409)),
        "the jobs never met"
    );
    let listed = lab.driver.list().await.unwrap();
    for name in &names {
        let pool = listed.iter().find(|pool| pool.subject == format!("prod/{name}")).unwrap();
        assert_eq!(&pool.labels["name"], name);
        assert_eq!(lab.controls.effects.kinds(&pool.subject), ["create", "update"]);
    }
}

#[tokio::test]
async fn scaling_needs_only_the_cluster() {
    let lab = Lab::rancher(None).await;
    lab.update(json!({"quantity": 3, "machine_config": config("small")})).await;
    assert!(lab.controls.requests.all().iter().all(|request| request.path.ends_with("/clusters/prod")));
}

#[tokio::test]
async fn a_spec_once_applied_plans_nothing_and_changes_only_what_it_names() {
    let choices = [
        ("/quantity", json!([null, 1, 3])),
        ("/machine_config", json!([config("small"), config("large")])),
        ("/cloud_credential_secret_name", json!([null, "vsphere"])),
        ("/etcd_role", json!([null, false])),
        ("/drain_before_delete", json!([null, true, false])),
        ("/drain_before_delete_timeout", json!([null, "0s", "1500ms", "2d"])),
        ("/paused", json!([null, true, false])),
        (
            "/rolling_update",
            json!([null, {"max_surge": "3"}, {"max_unavailable": "50%"}, {"max_surge": "200%"}, {"max_surge": null}]),
        ),
        ("/taints", json!([null, [], [{"key": "a", "value": ""}]])),
        ("/unhealthy_node_timeout", json!(["5m", "90s"])),
        ("/labels", json!([null, {}, {"a": "b"}, {"a": null, "c": ""}])),
        ("/annotations", json!([null, {"a": "ü \"x\""}])),
    ];
    let (lab, mut random) = (Lab::rancher(None).await, fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let (before, others, spec) =
            (lab.state().await, pools(&lab).await[0].clone(), random_spec(&mut random, &choices));
        let after = lab.succeeds(forced("workers", spec.clone())).await.state.unwrap();
        lab.assert_plans_nothing(&spec).await;
        lab.assert_plans_nothing(&after).await;
        for change in vmjobs_engine::changes(before, after) {
            assert!(spec.get(change.path.split('.').next().unwrap()).is_some(), "{spec} changed {change:?}");
        }
        assert_eq!(pools(&lab).await[0], others);
    }
}

#[tokio::test]
async fn no_reply_panics_the_driver() {
    let lab = Lab::rancher(None).await;
    let deployment = lab.list(vmjobs_sim::rancher::Release::default().deployment()).await.remove(0);
    let objects =
        json!({"clusters": lab.get(CLUSTER, "prod").await, "machinedeployments": deployment, "machines": {}});
    let jobs = [
        disruptive("control", json!({"quantity": 2})),
        disruptive("workers", json!({"labels": null, "quantity": 9})),
    ];
    let (canned, mut random, mut planned) = (Canned::start("rancher").await, fastrand::Rng::with_seed(1), 0);
    for mut job in jobs.into_iter().cycle().take(300) {
        (job["dry_run"], job["params"]) = (true.into(), json!({"force": true}));
        let mut garbled: Value = objects.clone();
        garble(&mut random, &mut garbled["machinedeployments"]["status"]);
        garble(&mut random, &mut garbled["clusters"]["spec"]["rkeConfig"]);
        canned.serve(garbled);
        planned += usize::from(apply(&*canned.driver, &lab.job(job)).await.status == Status::Succeeded);
    }
    assert!(planned > 20, "only {planned} garbled clusters got as far as a plan");
}
