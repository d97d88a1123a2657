//! `retry` keeps a job's past, and `resolve` lets it go on.

use serde_json::json;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::wait::until_true;

use super::rig::{Lab, each, reset, with};

#[tokio::test]
async fn a_retried_clone_goes_on_with_its_own_vm_and_keeps_its_first_error() {
    let (lab, _worker, api) = Lab::start("").await;
    lab.sim
        .controls
        .faults
        .add(Rule::new(Fault::error(400, "refused")).writes().path("/status/start").times(1));
    let clone = json!({"action": "clone", "params": {"from": "tpl-debian"}, "spec": {"memory": "3GiB", "power": "running"}});
    let first = api.run(with(reset("order", "shop"), clone)).await;
    assert_eq!(first["status"], "failed", "{first}");

    let submitted = api.get("/v1/jobs/order").await.expect(200)["submitted_at"].take();
    assert!(submitted.is_string());
    api.act("/v1/jobs/order/retry").await.expect(200);
    let second = api.get("/v1/jobs/order?wait=80s").await.expect(200);
    assert_eq!(second["status"], "succeeded", "{second}");
    assert_eq!(
        [&second["first_error"], &second["resource"]["uid"]],
        [&first["error"], &first["resource"]["uid"]]
    );
    assert_eq!(second["submitted_at"], submitted);
    let changes = second["changes"].as_array().unwrap();
    for (path, to) in [("memory", "3GiB"), ("power", "running")] {
        assert!(changes.contains(&json!({"path": path, "from": null, "to": to})), "{changes:?}");
    }
    assert_eq!(lab.effects("shop"), ["clone", "config", "start"]);
}

#[tokio::test]
async fn a_resolved_job_does_its_remaining_steps_before_those_behind_and_after_it() {
    let (lab, _worker, api) = Lab::start("task_timeout = '2s'").await;
    let task = lab.sim.controls.tasks.hold_next();
    let clone = json!({"action": "clone", "params": {"from": "tpl-debian"}, "spec": {"power": "running"}});
    assert_eq!(api.run(with(reset("order", "shop"), clone)).await["status"], "in_doubt");
    api.submit(reset("behind", "shop")).await.expect(202);
    let after = api.submit(with(reset("after", "web-1"), json!({"after": ["order"]}))).await.expect(202);
    assert_eq!(after["waiting"]["reason"], "after");

    task.finish();
    until_true("the clone to end", async || lab.sim.running_tasks() == 0).await;
    api.post("/v1/jobs/order/resolve", json!({"as": "succeeded"})).await.expect(200);
    for key in ["order", "behind", "after"] {
        let job = api.get(&format!("/v1/jobs/{key}?wait=80s")).await.expect(200);
        assert_eq!(job["status"], "succeeded", "{job}");
    }
    assert_eq!(lab.effects("shop"), ["clone", "start", "reset"]);
    let order = api.get("/v1/jobs/order").await.expect(200);
    assert_eq!(order["first_error"]["code"], "timeout");
    assert!(each(&order["changes"], "path").contains(&json!("power")));
}
