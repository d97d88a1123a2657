//! What an owner can do with its own VMs, keys and batches.

use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{
    servers::{Backup, shared},
    wait::{until, until_true, within},
};
use vmjobs_worker::config::Config;

use super::{Host, ending, for_later, job};
use crate::api::{
    access::from_guest,
    rig::{each, with},
};

const PANEL: &str = "owners = ['*']";

#[tokio::test]
async fn two_owners_use_the_same_key_and_batch_and_each_list_has_one_owners() {
    let host = Host::with_client(PANEL).await;
    let more = json!({"batch": {"id": "night"}, "actor": "Jo <jo@example.com>"});
    for (owner, vm) in [("ann", "web-1"), ("bob", "web-2")] {
        for replayed in [false, true] {
            let result = host.client.run(with(job(owner, "k", vm, "reset"), more.clone())).await;
            let told =
                ["status", "owner", "actor", "key", "batch", "replayed"].map(|field| result[field].clone());
            assert_eq!(json!(told), json!(["succeeded", owner, more["actor"], "k", "night", replayed]));
        }
        assert_eq!(host.lab.effects(vm), ["reset"]);
        let next = with(job(owner, "next", vm, "read"), json!({"after": ["k"]}));
        assert_eq!(ending(&host.client.run(next).await), "succeeded");
    }
    for (owner, vm, vms) in [("ann", "web-1", json!(["web-1", "web-4"])), ("bob", "web-2", json!(["web-2"]))]
    {
        let get = async |path: &str| host.client.get(&format!("/v1/{path}?owner={owner}")).await.expect(200);
        assert_eq!(each(&get("jobs").await["jobs"], "vm"), [vm, vm]);
        assert_eq!(each(&json!(each(&get("results").await["results"], "data")), "vm"), [vm, vm]);
        assert_eq!(each(&get("batches").await["batches"], "owner"), [owner]);
        assert_eq!(get("batches/night").await["total"], 1);
        // The target `far` has the same VMs, and no `owner_label`.
        assert_eq!(json!(each(&get("vms").await["vms"], "vm")), vms);
    }
    assert_eq!(
        each(&host.admin.get("/v1/jobs?status=succeeded&client=panel").await.expect(200)["jobs"], "owner"),
        ["bob", "bob", "ann", "ann"]
    );
    host.admin.get("/v1/jobs/k").await.refused(404, "not_found");
    host.admin.get("/v1/jobs/ann%09k").await.refused(404, "not_found");
    let elsewhere = with(job("ann", "far", "web-1", "read"), json!({"target": "far"}));
    assert_eq!(ending(&host.client.run(elsewhere).await), "unsupported");
}

#[tokio::test]
async fn a_customers_own_token_need_name_no_owner() {
    let host = Host::with_client("owners = ['bob']").await;
    let order = json!({"key": "order", "target": "lab", "vm": "shop", "action": "clone", "params": {"from": "tpl-debian"}});
    let accepted = host.client.submit(for_later(with(order.clone(), json!({"key": "later"})))).await;
    assert_eq!(accepted.headers["location"], "/v1/jobs/later?owner=bob");

    let plain = host.lab.site.plain().await;
    plain.publish(order.to_string(), from_guest()).await;
    let result = plain.result("order").await;
    assert_eq!(
        [&result["status"], &result["owner"], &result["state"]["labels"]["customer"]],
        ["succeeded", "bob", "bob"]
    );
    assert_eq!(host.client.run(order).await["replayed"], true);
    assert_eq!(each(&host.client.get("/v1/vms").await.expect(200)["vms"], "vm"), ["shop", "web-2"]);
    assert_eq!(host.client.get("/v1/me").await.expect(200)["owners"], json!(["bob"]));
}

#[tokio::test]
async fn a_vm_is_read_at_once_while_a_job_has_it() {
    let host = Host::with_client(PANEL).await;
    let task = host.lab.sim.controls.tasks.hold_next();
    host.client.submit(job("bob", "slow", "web-2", "reset")).await.expect(202);
    within("the task to start", task.started()).await;

    let vm = host.client.get("/v1/targets/lab/vms/web-2?owner=bob").await.expect(200);
    assert_eq!(
        [&vm["resource"]["id"], &vm["resource"]["power"], &vm["state"]["labels"]["customer"]],
        ["102", "running", "bob"]
    );
    assert_eq!(each(&host.client.get("/v1/jobs?owner=bob").await.expect(200)["jobs"], "key"), ["slow"]);

    // Another owner's job waits behind it, and is not told for what.
    host.client.submit(job("ann", "behind", "web-2", "read")).await.expect(202);
    let waiting = host.client.get("/v1/jobs/behind?owner=ann").await.expect(200)["waiting"].take();
    assert!(waiting["job"].is_null() && !waiting.to_string().contains("slow"), "{waiting}");

    host.client.act("/v1/jobs/slow/cancel?owner=bob").await.refused(409, "invalid_state");
    host.client.submit(job("bob", "mine", "web-2", "stop")).await.expect(202);
    host.admin.submit(job("bob", "theirs", "web-2", "stop")).await.expect(202);
    host.client.act("/v1/jobs/theirs/cancel?owner=bob").await.refused(403, "forbidden");
    let cancelled = host.client.act("/v1/jobs/mine/cancel?owner=bob").await.expect(200);
    assert_eq!([&cancelled["status"], &cancelled["cancelled_by"]], ["cancelled", "panel"]);
}

#[tokio::test]
async fn an_owner_cannot_hold_up_anothers_vm_by_asking_for_its_id() {
    let host = Host::with_client(PANEL).await;
    let task = host.lab.sim.controls.tasks.hold_next();
    host.client.submit(job("bob", "slow", "web-2", "reset")).await.expect(202);
    within("the task to start", task.started()).await;
    let claim = with(
        job("bob", "claim", "web-2", "ensure"),
        json!({"params": {"id": "101"}, "spec": {"description": "x"}}),
    );
    host.client.submit(claim).await.expect(202);
    assert_eq!(ending(&host.client.run(job("ann", "k", "web-1", "reset")).await), "succeeded");

    let patient = with(job("ann", "patient", "web-1", "stop"), json!({"params": {"timeout": "11m"}}));
    assert_eq!(ending(&host.client.run(patient).await), "invalid_spec");
}

#[tokio::test]
async fn a_rollback_that_is_cancelled_or_retried_still_ends_with_todays_owner_and_plan() {
    let host = Host::with_client("owners = ['*']\nfields = ['nics.*.model']").await;
    let (sim, snapshot) = (&host.lab.sim, json!({"params": {"snapshot": "old"}}));
    let save = json!({"key": "save", "target": "lab", "vm": "web-3", "action": "snapshot", "params": {"snapshot": "old", "with_memory": true}});
    host.update("web-3", json!({"memory": "8GiB", "nics": {"net1": {"network": "vmbr0"}}})).await;
    assert_eq!(ending(&host.admin.run(save).await), "succeeded");
    host.update("web-3", json!({"memory": "1GiB", "nics": {"net1": null}, "labels": {"customer": "bob"}}))
        .await;
    let assert_is_as_today = |result: Value| {
        let vm = sim.vm(103).unwrap();
        assert_eq!([vm.get("memory"), vm.get("net1")], [Some("1024"), None], "{result:#}");
        let told = [
            &result["state"]["labels"]["customer"],
            &result["resource"]["power"],
            &result["reboot_required"],
        ];
        assert_eq!(json!(told), json!(["bob", "running", false]), "{result:#}");
    };
    let result_of = async |key: &str| {
        host.admin.get(&format!("/v1/jobs/{key}/result?owner=bob&wait=80s")).await.expect(200)["data"].take()
    };

    let task = sim.controls.tasks.hold_next_of("qmrollback");
    host.client
        .submit(with(job("bob", "cancelled", "web-3", "rollback"), snapshot.clone()))
        .await
        .expect(202);
    within("the task to start", task.started()).await;
    host.admin.act("/v1/jobs/cancelled/cancel?owner=bob").await.expect(200);
    task.finish();
    assert_is_as_today(result_of("cancelled").await);

    let task = sim.controls.tasks.hold_next_of("qmrollback");
    host.client.submit(with(job("bob", "retried", "web-3", "rollback"), snapshot)).await.expect(202);
    within("the task to start", task.started()).await;
    sim.controls.faults.add(Rule::new(Fault::error(400, "refused by the test")).writes().times(1));
    task.finish();
    assert_eq!(result_of("retried").await["status"], "failed");
    host.admin.act("/v1/jobs/retried/retry?owner=bob").await.expect(200);
    assert_is_as_today(result_of("retried").await);
}

#[tokio::test]
async fn a_copy_of_an_old_snapshot_has_todays_owner_and_no_old_suspension() {
    let host = Host::with_client(PANEL).await;
    host.update("web-1", json!({"labels": {"suspended": "unpaid"}})).await;
    let save = json!({"key": "save", "target": "lab", "vm": "web-1", "action": "snapshot", "params": {"snapshot": "old"}});
    assert_eq!(ending(&host.admin.run(save).await), "succeeded");
    host.update("web-1", json!({"labels": {"customer": "bob", "suspended": null}})).await;

    let source = json!({"params": {"from": "web-1", "snapshot": "old"}});
    let result = host.client.run(with(job("bob", "k", "copy", "clone"), source)).await;
    assert_eq!(ending(&result), "succeeded", "{result:#}");
    let labels = &result["state"]["labels"];
    assert_eq!([&labels["customer"], &labels["suspended"]], [&json!("bob"), &Value::Null]);
}

#[tokio::test]
async fn the_owner_is_checked_when_the_job_runs_and_not_when_it_is_submitted() {
    let host = Host::with_client(PANEL).await;
    host.admin.act("/v1/targets/lab/pause").await.expect(200);
    for (vm, labels) in [("web-1", json!({"customer": "bob"})), ("web-4", json!({"abuse": "spam"}))] {
        let change =
            json!({"key": vm, "target": "lab", "vm": vm, "action": "update", "spec": {"labels": labels}});
        host.admin.submit(change).await.expect(202);
        host.client.submit(job("ann", vm, vm, "reset")).await.expect(202);
    }
    host.admin.act("/v1/targets/lab/resume").await.expect(200);
    for (vm, code) in [("web-1", "not_found"), ("web-4", "suspended")] {
        assert_eq!(ending(&host.client.run(job("ann", vm, vm, "reset")).await), code);
        assert!(!host.lab.effects(vm).contains(&"reset".into()));
    }
}

#[tokio::test]
async fn a_client_sets_only_its_fields_and_its_rollback_brings_back_no_other() {
    let host = Host::with_client("owners = ['*']\nfields = ['cloud_init.password', 'description']").await;
    let run = async |key, action, more| host.client.run(with(job("bob", key, "web-2", action), more)).await;
    for (spec, path) in [
        (json!({"memory": "64GiB"}), "spec.memory"),
        (json!({"cloud_init": null}), "spec.cloud_init"),
        (json!({"description": "x", "labels": {"suspended": null}}), "spec.labels.suspended"),
    ] {
        let refusal =
            host.client.submit(with(job("bob", "no", "web-2", "update"), json!({"spec": spec}))).await;
        assert!(refusal.refused(403, "forbidden")["detail"].as_str().unwrap().contains(path), "{path}");
    }

    let address = |ip| json!({"addresses": {"net0": {"ip": ip}}});
    host.update("web-2", json!({"memory": "8GiB", "cloud_init": address("192.0.2.8/24")})).await;
    assert_eq!(ending(&run("note", "update", json!({"spec": {"description": "then"}})).await), "succeeded");
    let snapshot = json!({"params": {"snapshot": "old"}});
    assert_eq!(ending(&run("save", "snapshot", snapshot.clone()).await), "succeeded");
    let smaller =
        json!({"memory": "1GiB", "cloud_init": address("192.0.2.1/24"), "nics": {"net0": {"vlan": 20}}});
    host.update("web-2", smaller).await;

    // A job cannot widen what it is allowed.
    let result = run("back", "rollback", with(snapshot, json!({"guard": {"fields": ["memory"]}}))).await;
    assert_eq!(ending(&result), "succeeded", "{result:#}");
    let vm = host.lab.sim.vm(102).unwrap();
    assert_eq!([vm.get("memory"), vm.get("ipconfig0")], [Some("1024"), Some("ip=192.0.2.1/24")]);
    assert!(vm.config["net0"].contains("tag=20"), "{}", vm.file);
    assert_eq!(result["resource"]["power"], "running");
}

#[tokio::test]
async fn owners_keep_their_keys_and_results_when_redis_goes_back() {
    let host = Host::with_client(PANEL).await;
    let connect = || redis::Client::open(shared().redis_url.as_str()).unwrap().get_connection().unwrap();
    let backup = Backup::take(&mut connect(), &host.lab.site.namespace);
    let jobs = [job("ann", "k", "web-1", "reset"), job("bob", "k", "web-2", "reset")];
    for job in &jobs {
        host.client.run(job.clone()).await;
    }
    host.client.submit(for_later(job("ann", "later", "web-1", "stop"))).await.expect(202);
    backup.restore(&mut connect(), &host.lab.site.namespace);

    let listed = async || {
        let jobs = host.client.get("/v1/jobs?owner=ann").await.body["jobs"].take();
        jobs.as_array().is_some_and(|jobs| jobs.len() == 2).then_some(jobs)
    };
    let mut keys: Vec<Value> = each(&until("the recovery", listed).await, "key");
    keys.sort_by_key(ToString::to_string);
    assert_eq!(keys, ["k", "later"]);
    until_true("the worker to be ready", async || host.client.get("/readyz").await.status == 200).await;
    for job in jobs {
        let result = host.client.run(job.clone()).await;
        assert_eq!([&result["vm"], &result["replayed"]], [&job["vm"], &json!(true)]);
        assert_eq!(host.lab.effects(job["vm"].as_str().unwrap()), ["reset"]);
    }
}

#[test]
fn a_bad_setting_is_named() {
    let target = "[targets.lab]\ndriver = 'proxmox'\nurl = 'https://pve.example'\ntoken = 'a@pve!b=c'";
    for (text, expected) in [
        (format!("{target}\nsuspend_labels = ['suspended']"), "needs an `owner_label`"),
        (
            "clients.a = { amqp_user = 'a', targets = [], fields = ['ram'] }".into(),
            "expected a field of a spec",
        ),
    ] {
        let message = Config::parse(&text, |_| None).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}
