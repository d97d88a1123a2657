//! The shipped RBAC is enough for every action, and grants nothing that goes unused.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};
use vmjobs_engine::Finding;
use vmjobs_schemas::Code;
use vmjobs_sim::{Fault, Rule, kube::Call};

use super::api_server::{Real, real};
use super::kubevirt::{NEWER_IMAGE, full_spec};
use super::lab::Lab;
use super::rancher::{config, disruptive};

/// Each privilege of the lab's Role, as `verb resource`.
async fn granted(real: &Real, lab: &Lab) -> BTreeSet<String> {
    let path = format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/vmjobs-{}",
        lab.namespace, lab.driver_name
    );
    let role = real.call(Method::GET, &path, Value::Null).await.body;
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    let mut granted = BTreeSet::new();
    for rule in role["rules"].as_array().unwrap() {
        for resource in words(&rule["resources"]) {
            granted.extend(words(&rule["verbs"]).iter().map(|verb| format!("{verb} {resource}")));
        }
    }
    granted
}

async fn assert_exactly_enough(real: &Real, lab: &Lab) {
    lab.driver.ping().await.unwrap();
    lab.driver.list().await.unwrap();
    let used = lab.controls.requests.all().into_iter().filter_map(|request| {
        let path = request.path.trim_start_matches("/k8s/clusters/local").to_owned();
        let call = Call::new(request.method.parse().unwrap(), path, Value::Null);
        let route = call.route()?;
        Some(format!("{} {}", route.verb, route.resource().replace("vmwarevsphereconfigs", "*")))
    });
    let granted = granted(real, lab).await;
    assert_eq!(BTreeSet::from_iter(used), granted);

    let checked = lab.driver.check().await.into_iter().filter_map(|finding| match finding {
        Finding::Good(text) => Some(text.strip_prefix("may ")?.split(" in ").next()?.to_owned()),
        other => panic!("{other:?}"),
    });
    assert_eq!(BTreeSet::from_iter(checked), granted);
}

#[tokio::test]
async fn kubevirt_runs_every_action_with_the_shipped_role() {
    let Some(real) = real() else { return };
    let lab = Lab::kubevirt(Some(real)).await;
    let grown = json!({"disks": {"data": {"size": "200GiB"}}, "cloud_init": {"password": "hunter2-hunter2"}});
    for job in [
        json!({"action": "create", "spec": full_spec()}),
        json!({"action": "update", "spec": grown, "disruption": "restart"}),
        json!({"action": "pause"}),
        json!({"action": "resume"}),
        json!({"action": "migrate", "params": {"node": "node-3"}}),
        json!({"action": "snapshot", "params": {"snapshot": "s-1"}}),
        json!({"action": "rollback", "params": {"snapshot": "s-1"}}),
        json!({"action": "snapshot", "params": {"prefix": "s-", "keep": 1}}),
        json!({"action": "delete_snapshot", "params": {"snapshot": "s-1"}}),
        json!({"action": "ensure", "spec": {"kubevirt": {"run_strategy": "Always"}}}),
        json!({"action": "reboot"}),
        json!({"action": "reset"}),
        json!({"action": "rebuild", "spec": {"image": NEWER_IMAGE}}),
        json!({"vm": "copy", "action": "clone", "params": {"from": "web"}}),
    ] {
        assert!(lab.succeeds(job.clone()).await.changed, "{job}");
    }
    for (task, job) in [
        ("migrate", json!({"action": "migrate"})),
        ("clone", json!({"vm": "stuck", "action": "clone", "params": {"from": "web"}})),
        ("rollback", json!({"action": "rollback", "params": {"snapshot": "s-2"}})),
    ] {
        if task == "rollback" {
            lab.succeeds(json!({"action": "snapshot", "params": job["params"]})).await;
        }
        lab.controls.tasks.hold_next_of(task).fail("quota");
        lab.fails(job, Code::TaskFailed, "uota").await;
    }
    lab.update(json!({"disks": {"data": null}, "power": "stopped", "kubevirt": {"run_strategy": "Manual"}}))
        .await;
    lab.freeze(true).await;
    let queued = json!({"status": {"stateChangeRequests": [{"action": "Start"}]}});
    lab.patch(vmjobs_sim::kubevirt::VM, "web/status", queued).await.unwrap();
    lab.succeeds(json!({"action": "stop"})).await;
    lab.freeze(false).await;
    lab.succeeds(json!({"action": "delete"})).await;
    assert_exactly_enough(real, &lab).await;
}

#[tokio::test]
async fn rancher_runs_every_action_with_the_shipped_role() {
    let Some(real) = real() else { return };
    let lab = Lab::rancher(Some(real)).await;
    let mut replace = disruptive("workers", json!({"machine_config": config("large")}));
    replace["params"] = json!({"wait_for": "ready"});
    lab.succeeds(replace).await;
    assert_exactly_enough(real, &lab).await;
    let credential = disruptive("workers", json!({"cloud_credential_secret_name": "vsphere"}));
    lab.refuses(credential, Code::PermissionDenied, "cannot get resource \"secrets\"").await;
}

#[tokio::test]
async fn check_names_each_missing_privilege_and_api() {
    let lab = Lab::with_vm("Always").await;
    lab.deny("patch", "virtualmachines").await.unwrap();
    lab.deny("update", "virtualmachineinstances/pause").await.unwrap();
    let bad = |findings: Vec<Finding>| {
        Vec::from_iter(findings.into_iter().filter(|it| !matches!(it, Finding::Good(_))))
    };
    let expected = [
        Finding::Problem("may not patch virtualmachines in namespace lab".into()),
        Finding::Warning(
            "may not update virtualmachineinstances/pause in namespace lab, which is needed for pause".into(),
        ),
    ];
    assert_eq!(bad(lab.driver.check().await), expected);
    lab.fails(json!({"action": "pause"}), Code::PermissionDenied, "virtualmachineinstances/pause").await;

    let older = Lab::rancher_of(None, vmjobs_sim::rancher::Release::V2_12).await;
    assert_eq!(bad(older.driver.check().await), []);
    let wrong = super::lab::driver("kubevirt", &older.settings).unwrap().check().await;
    assert_eq!(
        bad(wrong)[0],
        Finding::Problem("the cluster does not serve virtualmachines in kubevirt.io/v1".into())
    );
}

#[tokio::test]
async fn check_tries_each_kind_of_call_and_changes_nothing() {
    let lab = Lab::with_vm("Always").await;
    lab.controls.faults.add(Rule::new(Fault::error(503, "service unavailable")).path("/unpause"));
    lab.controls.faults.add(Rule::new(Fault::error(405, "barred")).method("PATCH").path("/virtualmachines/"));
    let mut found = lab.driver.check().await;
    found.retain(|finding| !matches!(finding, Finding::Good(_)));
    let [Finding::Problem(patch), Finding::Warning(unpause)] = &found[..] else { panic!("{found:?}") };
    assert_eq!(patch, "a trial fails (barred) to patch virtualmachines in namespace lab");
    assert!(unpause.contains("(service unavailable) to update virtualmachineinstances/unpause"), "{unpause}");
    assert!(lab.happened().is_empty());
}

#[tokio::test]
async fn a_ping_takes_a_right_in_the_namespace_and_no_other() {
    for (lab, resource) in
        [(Lab::kubevirt(None).await, "virtualmachines"), (Lab::rancher(None).await, "clusters")]
    {
        lab.driver.ping().await.unwrap();
        lab.deny("list", resource).await.unwrap();
        assert_eq!(lab.driver.ping().await.unwrap_err().failure().code, Code::PermissionDenied);
    }
}
