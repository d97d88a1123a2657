//! Lists, the operator's verbs, batches and inventory.

use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};

use super::rig::{Api, CLIENTS, Lab, each, reset, scheduled, with};

#[tokio::test]
async fn lists_are_filtered_and_paged_newest_first() {
    let (_lab, _worker, api) = Lab::start("").await;
    api.run(reset("done", "web-2")).await;
    for key in ["a", "b", "c"] {
        api.submit(scheduled(key)).await.expect(202);
    }
    api.submit(with(scheduled("far"), json!({"target": "far", "batch": {"id": "x y"}}))).await.expect(202);

    for (query, keys) in [
        ("", vec!["far", "c", "b", "a", "done"]),
        ("target=lab&status=queued", vec!["c", "b", "a"]),
        ("vm=web-2", vec!["done"]),
        ("batch=x+y", vec!["far"]),
        ("status=failed", vec![]),
    ] {
        let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = api.get(&format!("/v1/jobs?{query}&limit=2{from}")).await.expect(200);
            assert!(page["jobs"].as_array().unwrap().len() <= 2);
            found.extend(each(&page["jobs"], "key"));
            cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
        }
        assert_eq!(found, keys, "{query}");
    }
}

#[tokio::test]
async fn events_and_the_timeline_say_who_submitted_cancelled_retried_and_resolved() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (plain, oncall, admin) = (lab.site.plain().await, api.by("oncall"), api.by("admin"));
    assert_eq!(oncall.act("/v1/targets/lab/pause").await.expect(200)["paused_by"], "oncall");
    assert_eq!(
        api.by("portal").submit(reset("k", "web-1")).await.expect(202)["waiting"]["reason"],
        "target_paused"
    );
    oncall.act("/v1/jobs/k/retry").await.refused(409, "invalid_state");
    assert_eq!(oncall.act("/v1/jobs/k/cancel").await.expect(200)["status"], "cancelled");
    assert_eq!(admin.act("/v1/jobs/k/retry").await.expect(200)["status"], "queued");
    assert_eq!(oncall.act("/v1/targets/lab/resume").await.expect(200)["paused_by"], Value::Null);

    assert_eq!(plain.result("k").await["cancelled_by"], "oncall");
    let result = plain.result_where("k", |result| result["status"] == "succeeded").await;
    assert_eq!([&result["submitted_by"], &result["retried_by"]], ["portal", "admin"]);
    let timeline = &oncall.get("/v1/jobs/k").await.expect(200)["timeline"];
    assert_eq!(
        each(timeline, "by").iter().filter_map(Value::as_str).collect::<Vec<_>>(),
        ["portal", "oncall", "admin"]
    );
    oncall.post("/v1/jobs/k/resolve", json!({"as": "failed"})).await.refused(409, "invalid_state");

    lab.put_in_doubt(reset("doubt", "web-2")).await;
    let problem =
        oncall.post("/v1/jobs/doubt/resolve", json!({"as": "fine"})).await.refused(400, "invalid_request");
    assert_eq!(problem["errors"][0]["pointer"], "/as");
    let view = oncall.post("/v1/jobs/doubt/resolve", json!({"as": "succeeded"})).await.expect(200);
    assert_eq!(each(&view["timeline"], "by").pop().unwrap(), "oncall");
    assert_eq!(
        plain.result_where("doubt", |result| result["status"] == "succeeded").await["resolved_by"],
        "oncall"
    );
}

#[tokio::test]
async fn a_paused_batch_can_be_resumed_and_cancelled() {
    let (_lab, _worker, api) = Lab::start("").await;
    let in_batch = |job| with(job, json!({"batch": {"id": "roll/1", "max_parallel": 1, "max_failures": 1}}));
    assert_eq!(api.run(in_batch(reset("first", "missing"))).await["status"], "failed");
    api.submit(in_batch(reset("second", "web-1"))).await.expect(202);
    api.submit(in_batch(scheduled("third"))).await.expect(202);
    assert_eq!(api.get("/v1/batches/roll%2F1").await.expect(200)["state"], "paused");

    assert_eq!(api.act("/v1/batches/roll%2F1/resume").await.expect(200)["state"], "running");
    assert_eq!(api.get("/v1/jobs/second?wait=80s").await.expect(200)["status"], "succeeded");
    let batch = api.act("/v1/batches/roll%2F1/cancel").await.expect(200);
    assert_eq!(["failed", "succeeded", "skipped"].map(|count| &batch[count]), [1, 1, 1]);
    assert_eq!(api.get("/v1/batches").await.expect(200)["batches"], json!([batch]));
    api.act("/v1/batches/roll%2F1/resume").await.refused(409, "invalid_state");
}

#[tokio::test]
async fn the_inventory_is_filtered_by_node_and_label_on_a_worker_that_serves_the_target() {
    let (mut lab, _worker, api) = Lab::start("").await;
    lab.sim.add_vm(200, "pve2", "name: db-1\n");
    for (vm, labels) in [("db-1", json!({"team": "db", "tier": "gold"})), ("web-1", json!({"team": "web"}))] {
        let result =
            api.run(with(reset(vm, vm), json!({"action": "update", "spec": {"labels": labels}}))).await;
        assert_eq!(result["status"], "succeeded", "{result}");
    }
    lab.sim.send_statistics();
    for (query, vms) in [
        ("label=team", vec!["db-1", "web-1"]),
        ("label=team=web", vec!["web-1"]),
        ("label=team&label=tier=gold", vec!["db-1"]),
        ("label=team&node=pve1", vec!["web-1"]),
        ("node=nowhere", vec![]),
    ] {
        assert_eq!(
            each(&api.get(&format!("/v1/targets/lab/vms?{query}")).await.expect(200)["vms"], "vm"),
            vms
        );
    }
    api.get("/v1/targets/nowhere/vms").await.refused(404, "not_found");
    lab.sim.controls.faults.add(Rule::new(Fault::status(500)));
    api.get("/v1/targets/lab/vms").await.refused(502, "platform_error");

    lab.site.config["targets"].as_table_mut().unwrap().remove("lab");
    let other = lab.site.worker().await;
    Api::of(&other).get("/v1/targets/lab/vms").await.refused(421, "not_served_here");
}
