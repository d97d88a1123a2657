//! The driver reads what real servers (6.2 and 7) once answered. The steps here are spelled as a
//! journal stores them, so they also pin that format.

use serde_json::{Value, json};
use vmjobs_engine::{Fault, Progress, Sent};
use vmjobs_schemas::{Code, Power};
use vmjobs_tests::{
    conformance::{apply, job},
    needs,
};

use super::script::{Script, answer, call, replay, step};

struct Recording(Vec<Value>);

impl Recording {
    fn load() -> Option<Self> {
        let file = std::fs::read(needs::spec("proxmox/recorded-exchanges.json")?).unwrap();
        Some(Self(serde_json::from_slice(&file).unwrap()))
    }

    fn exchange(&self, source: &str) -> Value {
        self.0.iter().find(|exchange| exchange["from"] == source).unwrap().clone()
    }

    fn servers(&self, number: u32) -> Value {
        self.exchange(&format!("servers.yml#{number}"))
    }

    /// VM 100. The recordings lack the cluster's listing and `pending`, which has the keys of `config` as rows.
    fn vm(&self, config: Value, status: Value) -> Script {
        let keys = config["body"]["data"].as_object().unwrap();
        vec![
            (
                "/pending",
                answer(keys.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()),
            ),
            ("/status/current", status),
            ("/cluster/resources", answer(json!([{"type": "qemu", "vmid": 100, "node": "pve"}]))),
            ("/nodes", self.servers(160)),
            ("/qemu", self.servers(315)),
            ("/snapshot", self.exchange("snapshots.yml#22")),
        ]
    }
}

#[tokio::test]
async fn recorded_vms_are_read_and_listed() {
    let Some(recording) = Recording::load() else { return };
    let (driver, _server) = replay(recording.vm(recording.servers(305), recording.servers(324))).await;
    let outcome = apply(&*driver, &job(json!({"vm": 100, "action": "read"}))).await.success();
    assert_eq!(outcome.resource.unwrap().uid.as_deref(), Some("b956720f-561c-4be9-af11-10f234756217"));
    let state = json!({
        "cpu": {"cores": 1, "sockets": 1}, "memory": "512MiB", "autostart": false, "power": "running",
        "disks": {"virtio0": {"size": "2GiB", "storage": "local"}}, "cdroms": {"ide2": {}},
        "nics": {"net0": {"network": "vmbr0", "model": "virtio", "mac": "F2:1A:5C:65:0F:38"}},
    });
    assert_eq!(outcome.state, Some(state));
    let listed = driver.list().await.unwrap().remove(0);
    assert_eq!(
        (listed.subject.as_str(), listed.resource.name, listed.resource.power),
        ("100", None, Some(Power::Stopped))
    );

    let script = recording.vm(recording.exchange("snapshots.yml#11"), recording.exchange("snapshots.yml#10"));
    let (driver, _server) = replay(script).await;
    let prune =
        json!({"vm": 100, "action": "delete_snapshot", "params": {"snapshot": "snapshot1"}, "dry_run": true});
    assert_eq!(apply(&*driver, &job(prune)).await.success().steps, ["delete snapshot snapshot1"]);
}

#[tokio::test]
async fn recorded_logins_nodes_and_ids_are_read() {
    let Some(recording) = Recording::load() else { return };
    let create = job(json!({"vm": "new", "action": "create", "dry_run": true}));
    let script = |next_id| {
        let login = recording.exchange("auth_access_ticket.yml#0");
        vec![
            ("/ticket", login),
            ("/resources", answer(json!([]))),
            ("/nodes", recording.servers(160)),
            ("/nextid", next_id),
        ]
    };
    let (driver, _server) = replay(script(recording.servers(161))).await;
    assert_eq!(apply(&*driver, &create).await.success().steps, ["create 100 on pve"]);

    let (driver, _server) = replay(script(recording.servers(174))).await;
    let taken = job(json!({"vm": "new", "action": "create", "params": {"id": 100}}));
    assert_eq!(apply(&*driver, &taken).await.failure().code, Code::AlreadyExists);

    let (driver, _server) = replay(vec![("/ticket", recording.exchange("auth_access_ticket.yml#1"))]).await;
    assert!(
        matches!(driver.ping().await, Err(Fault::Down(failure)) if failure.message == "authentication failure")
    );
}

#[tokio::test]
async fn every_recorded_write_and_task_is_understood() {
    let Some(recording) = Recording::load() else { return };
    let job = job(json!({"vm": 100, "action": "read"}));
    let grow = step(json!({"kind": "grow", "slot": "virtio0", "size": "2GiB"}));
    let mut understood = 0;
    for exchange in &recording.0 {
        let (path, data) = (exchange["path"].as_str().unwrap(), &exchange["body"]["data"]);
        let (driver, _server) =
            replay(vec![("/resize", exchange.clone()), ("/status", exchange.clone())]).await;
        if path.contains("/tasks/") && path.ends_with("/status") {
            let expected = if data["status"] == "running" { Progress::Running } else { Progress::DONE };
            assert_eq!(driver.poll(&grow, data["upid"].as_str().unwrap(), &call(&job)).await, Ok(expected));
        } else if path.contains("/qemu") && (exchange["method"] != "GET" || exchange["status"] == 500) {
            match (driver.send(&grow, &call(&job)).await, exchange["status"] == 200) {
                (Ok(sent), true) => {
                    assert_eq!(sent, data.as_str().map_or(Sent::DONE, |upid| Sent::Task(upid.into())))
                }
                (Err(Fault::Stale(failure)), false) => assert_eq!(failure.message, exchange["reason"]),
                other => panic!("{exchange}: {other:?}"),
            }
        } else {
            continue;
        }
        understood += 1;
    }
    assert!(understood >= 20, "{understood}");
}
