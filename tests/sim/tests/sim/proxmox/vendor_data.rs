//! The simulator against what Proxmox itself said: its handlers' answers, recordings, and its schema.

use std::{io::Write, path::PathBuf};

use regex::Regex;
use serde_json::{Value, json};
use vmjobs_sim::proxmox::{Options, Power, ROOT_TOKEN, Release, StorageKind};

use super::{Lab, Reply, WEB_1};

/// The vendor's data is not ours to ship, so a test that lacks it is skipped, unless CI requires it.
pub fn spec(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/specs/proxmox").join(name);
    if path.exists() {
        return Some(path);
    }
    assert!(
        std::env::var_os("VMJOBS_REQUIRE_SPECS").is_none(),
        "{name} is missing, and VMJOBS_REQUIRE_SPECS is set"
    );
    let note = format!("skipped the simulator's check against {name}: no specs here\n");
    eprint!("{note}");
    if let Some(list) = std::env::var_os("VMJOBS_SKIPPED") {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(list)
            .unwrap()
            .write_all(note.as_bytes())
            .unwrap();
    }
    None
}

fn records(name: &str) -> Option<Vec<Value>> {
    Some(serde_json::from_slice(&std::fs::read(spec(name)?).unwrap()).unwrap())
}

#[tokio::test]
async fn config_calls_are_answered_as_the_real_handlers_answer_them() {
    let Some(cases) = records("config-cases.json") else { return };
    assert!(!cases.is_empty());
    let random_mac = Regex::new("BC:24:11(:[0-9A-F]{2}){3}").unwrap();
    let mut lab = Lab::with(Options { empty: true, ..Options::default() }).await;
    lab.token = ROOT_TOKEN;
    lab.add_node("pve");
    lab.add_storage("st", StorageKind::LvmThin);
    for case in cases {
        lab.add_vm(100, "pve", case["file_before"].as_str().unwrap_or_default());
        lab.set_power(100, if case["running"] == true { Power::Running } else { Power::Stopped });
        if case["file_before"].is_null() {
            lab.remove_vm(100);
        }
        for step in case["steps"].as_array().unwrap() {
            let place = format!("{}: {} {}", case["name"], step["call"], step["params"]);
            let (method, endpoint) = step["call"].as_str().unwrap().split_once(' ').unwrap();
            let mut reply =
                lab.call(method, &format!("/nodes/pve/qemu/100/{endpoint}"), step["params"].clone()).await;
            if let Some(rows) = reply.body["data"].as_array_mut() {
                rows.sort_by_key(|row| row["key"].to_string());
            }
            assert_eq!(reply.status, step["status"], "{place}: {reply:?}");
            assert_eq!(
                (&reply.body["message"], &reply.body["errors"]),
                (&step["message"], &step["errors"]),
                "{place}"
            );
            match step["task_exitstatus"].as_str() {
                Some(status) => assert_eq!(lab.exit_status(&reply.body["data"]).await, status, "{place}"),
                None => assert_eq!(reply.body["data"], step["data"], "{place}"),
            }
            if let Some(expected) = step["file_after"].as_str() {
                let file = lab.vm(100).unwrap().file;
                assert_eq!(
                    random_mac.replace_all(&file, "MAC"),
                    random_mac.replace_all(expected, "MAC"),
                    "{place}"
                );
            }
        }
    }
}

#[tokio::test]
async fn as_release_6_it_gives_the_statuses_and_errors_of_recorded_servers() {
    let Some(exchanges) = records("recorded-exchanges.json") else { return };
    assert!(!exchanges.is_empty());
    let lab = Lab::with(Options { empty: true, release: Release::V6, ..Options::default() }).await;
    lab.add_node("pve");
    let (any_upid, mut last_upid) = (Regex::new("UPID:[^/]+").unwrap(), String::new());
    // The recorded passwords are blanked out.
    for exchange in exchanges.iter().filter(|exchange| exchange["path"] != "/api2/json/access/ticket") {
        let text = |field: &str| exchange[field].as_str().unwrap_or_default().to_owned();
        let path = any_upid.replace(&text("path").replace("/api2/json", ""), last_upid.as_str()).into_owned();
        let reply = Reply::to(lab.request(&text("method"), &path).body(text("form"))).await;
        let (place, recorded) = (text("from"), &exchange["body"]);
        assert_eq!(reply.refusal(), format!("{} {}", exchange["status"], text("reason")), "{place}");
        match recorded["data"].as_str() {
            Some(upid) if upid.starts_with("UPID") => {
                last_upid = reply.data().as_str().unwrap().to_owned();
                assert!(last_upid.split(':').skip(5).take(2).eq(upid.split(':').skip(5).take(2)), "{place}");
            }
            _ if recorded["data"].is_object() || recorded["data"].is_array() => {
                assert_eq!(reply.data().is_array(), recorded["data"].is_array(), "{place}");
            }
            _ => assert_eq!(&reply.body, recorded, "{place}"),
        }
    }
}

#[tokio::test]
async fn requests_that_break_the_api_schema_are_recorded_and_others_are_not() {
    let Some(schema) = spec("api-schema.json") else { return };
    let lab = Lab::with(Options { api_schema: Some(schema), ..Options::default() }).await;
    let nic = "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=on,trunks=1;5-9";
    lab.configure(WEB_1, json!({"cores": 4, "memory": 4096, "net1": nic, "scsi1": "ceph:8,ssd=1"}))
        .await
        .data();
    lab.post("/nodes/pve1", "qemu", json!({"vmid": 300, "agent": "1"})).await.data();
    lab.get("/nodes/pve1/tasks?source=all&vmid=101").await;
    assert_eq!(lab.violations(), [""; 0]);

    let bad = json!({"cores": 0, "net1": "virtio,vlan=3", "numa": "true", "ostype": "linux", "ram": 1, "vmgenid": "x"});
    lab.configure(WEB_1, bad).await;
    lab.post(WEB_1, "clone", json!({})).await;
    lab.post(WEB_1, "status/restart", json!({})).await;
    let violations = lab.violations();
    let problems: Vec<_> = violations.iter().map(|violation| violation.split_once(": ").unwrap().1).collect();
    assert_eq!(
        problems,
        [
            "cores is out of range",
            "net1 has bad properties: vlan is unknown",
            "numa is no boolean",
            "ostype is not in the enumeration",
            "ram is unknown",
            "vmgenid does not match its pattern",
            "newid is missing",
            "no such endpoint",
        ]
    );
}
