//! What each action does when nothing goes wrong, and what it refuses.

use serde_json::json;
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Guest, Power, Release};
use vmjobs_tests::{conformance::apply, needs};

use super::lab::{Lab, SSH_KEY, WEB, clone_as, on_web, update};

#[tokio::test]
async fn the_example_runs_with_the_documented_role_and_then_has_nothing_to_do() {
    let lab = Lab::new().await;
    let read = |path| std::fs::read(needs::repository().join(path)).unwrap();
    let page = String::from_utf8(read("docs/drivers/proxmox.md")).unwrap();
    let role: Vec<_> =
        page.split('"').find(|text| text.starts_with("VM.Audit")).unwrap().split([' ', '\n', '\\']).collect();
    lab.sim.set_privileges("jobs@pve!worker", "/", &role);
    let findings = lab.driver.check().await;
    assert!(
        findings.iter().all(|finding| matches!(finding, vmjobs_engine::Finding::Good(_))),
        "{findings:?}"
    );

    let jobs = vmjobs_tests::conformance::jobs_in(&read("docs/examples/proxmox.yaml"));
    let outcome = apply(&*lab.driver, &jobs[0]).await.success();
    assert_eq!(outcome.resource.unwrap().addresses, ["192.0.2.20"]);
    assert!(!apply(&*lab.driver, &jobs[0]).await.success().changed);
}

#[tokio::test]
async fn a_created_vm_boots_from_its_image_at_the_size_asked_for() {
    let lab = Lab::new().await;
    let spec = json!({"image": CLOUD_IMAGE, "disks": {"virtio0": {"size": "8GiB", "storage": "ceph"}, "scsi1": {"size": "1GiB"}},
                      "cloud_init": {"ssh_keys": [SSH_KEY]}, "autostart": true, "power": "running"});
    let mut job =
        json!({"vm": 700, "action": "create", "spec": spec, "params": {"node": "pve2"}, "dry_run": true});
    let forecast = lab.ok(job.clone()).await;
    assert!(lab.writes().is_empty());
    job["dry_run"] = false.into();
    assert_eq!(lab.ok(job.clone()).await.steps, forecast.steps);
    assert_eq!(forecast.steps, ["create 700 on pve2", "grow virtio0 to 8GiB", "start"]);
    let vm = lab.sim.vm(700).unwrap();
    assert_eq!(
        ["name", "boot", "onboot", "serial0"].map(|key| vm.get(key).unwrap()),
        ["vm-700", "order=virtio0", "1", "socket"]
    );
    lab.refuses(job, Code::AlreadyExists, "700").await;

    let ensure = |id| json!({"vm": "vm-700", "action": "ensure", "params": {"id": id}});
    lab.refuses(ensure(701), Code::AlreadyExists, "params.id").await;
    assert!(!lab.ok(ensure(700)).await.changed);
}

#[tokio::test]
async fn rights_on_a_pool_make_a_vm_with_labels_but_do_not_reach_a_bridge() {
    let lab = Lab::new().await;
    let rights = ["VM.Audit", "VM.Allocate", "VM.Config.Options", "VM.Config.HWType", "SDN.Use"];
    lab.sim.set_privileges("jobs@pve!worker", "/", &[]);
    lab.sim.set_privileges("jobs@pve!worker", "/pool/team", &rights);
    let spec = json!({"labels": {"a": "b"}, "proxmox": {"pool": "team"}});
    let outcome = lab.ok(json!({"vm": "new", "action": "create", "spec": spec})).await;
    assert_eq!(outcome.state.unwrap()["labels"], json!({"a": "b"}));
    assert!(format!("{:?}", lab.driver.check().await).contains("SDN.Use is missing"));
}

#[tokio::test]
async fn a_clone_can_come_from_a_snapshot_of_a_running_vm() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "small"}}))).await;
    lab.ok(update(json!({"disks": {"scsi1": {"size": "40GiB"}}}))).await;
    let job = |snapshot| {
        let params = json!({"from": "web-1", "snapshot": snapshot, "id": 555});
        json!({"vm": "copy", "action": "clone", "params": params, "spec": {"disks": {"scsi1": {"size": "12GiB"}}}})
    };
    lab.refuses(job("none"), Code::NotFound, "params.snapshot").await;
    assert_eq!(lab.ok(job("small")).await.resource.unwrap().id, "555");
    assert!(lab.sim.vm(555).unwrap().config["scsi1"].ends_with("size=12G"));
    assert_eq!(lab.sim.vm(555).unwrap().get("description"), None);
}

#[tokio::test]
async fn rebuild_keeps_the_id_the_macs_and_the_data_disks() {
    for image in [CLOUD_IMAGE, "tpl-debian"] {
        let lab = Lab::new().await;
        lab.sim.set_config(WEB, "scsi0", Some("ceph:vm-101-disk-0,discard=on,size=10G"));
        lab.sim.set_config(WEB, "scsi1", Some("ceph:vm-101-disk-1,size=50G"));
        lab.sim.set_config(WEB, "unused0", Some("ceph:vm-101-disk-9"));
        let before = lab.web();
        lab.ok(on_web("rebuild", json!({"spec": {"image": image, "cloud_init": {"user": "new"}}}))).await;
        let after = lab.web();
        for key in ["smbios1", "net0", "scsi1", "unused0", "boot"] {
            assert_eq!(after.get(key), before.get(key), "{key}");
        }
        assert_eq!(after.get("scsi0"), Some("ceph:vm-101-disk-2,discard=on,size=10G"));
        assert_eq!((after.power, after.get("ciuser")), (Power::Running, Some("new")));
        assert!(!lab.sim.volumes(WEB).contains_key("ceph:vm-101-disk-0"));
    }
}

#[tokio::test]
async fn rebuild_checks_its_source_and_its_spec_before_it_stops_anything() {
    let lab = Lab::new().await;
    let rebuild = |vm, spec| json!({"vm": vm, "action": "rebuild", "spec": spec});
    lab.refuses(
        rebuild("web-1", json!({"image": "local:import/no.qcow2"})),
        Code::NotFound,
        "no such volume",
    )
    .await;
    lab.sim.set_config(WEB, "ide0", Some("local:iso/debian.img,media=cdrom"));
    for (spec, code, words) in [
        (json!({"image": "nope:import/x.qcow2"}), Code::NotFound, "storage 'nope'"),
        (json!({"image": "local:iso/debian.img"}), Code::InvalidSpec, "`iso`"),
        (
            json!({"image": CLOUD_IMAGE, "disks": {"scsi0": {"size": "1GiB"}}}),
            Code::InvalidSpec,
            "cannot shrink",
        ),
    ] {
        lab.refuses(rebuild("web-1", spec), code, words).await;
    }
    lab.refuses(rebuild("web-1", json!({"image": "web-3"})), Code::NotFound, "no such template").await;
    lab.refuses(rebuild("web-2", json!({"image": "tpl-debian"})), Code::NotFound, "is on pve1").await;
    lab.refuses(
        rebuild("web-1", json!({"image": CLOUD_IMAGE, "labels": {"A": "b"}})),
        Code::InvalidSpec,
        "labels",
    )
    .await;
    lab.sim.set_config(WEB, "boot", Some("order=net0"));
    lab.sim.set_config(WEB, "scsi1", Some("ceph:vm-101-disk-1,size=50G"));
    lab.refuses(rebuild("web-1", json!({"image": CLOUD_IMAGE})), Code::InvalidState, "boot order").await;
}

#[tokio::test]
async fn rebuild_keeps_an_old_disk_that_snapshots_live_on() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "before"}}))).await;
    lab.ok(on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE, "power": "stopped"}}))).await;
    assert!(lab.sim.volumes(WEB).contains_key("ceph:vm-101-disk-0"));
    assert_eq!(lab.web().power, Power::Stopped);
}

#[tokio::test]
async fn a_protected_vm_is_not_even_stopped() {
    let lab = Lab::new().await;
    lab.ok(update(json!({"proxmox": {"protection": true}}))).await;
    let delete = on_web("delete", json!({"params": {"force": true}}));
    lab.refuses(delete.clone(), Code::InvalidState, "protected").await;
    lab.refuses(on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}})), Code::InvalidState, "protected")
        .await;
    lab.ok(update(json!({"proxmox": {"protection": null}}))).await;
    assert!(lab.ok(delete.clone()).await.changed && lab.sim.volumes(WEB).is_empty());
    assert!(!lab.ok(delete).await.changed);
}

#[tokio::test]
async fn a_guest_that_ignores_shutdown_loses_its_power_only_with_force() {
    let lab = Lab::new().await;
    lab.sim.set_guest(WEB, Guest { ignores_shutdown: true, ..Guest::default() });
    let failure = lab.run(on_web("stop", json!({"params": {"timeout": "1s"}}))).await.failure();
    assert!(failure.code == Code::Timeout && failure.task.is_some(), "{failure:?}");
    assert_eq!(lab.web().power, Power::Running);

    let force = json!({"timeout": "1s", "force": true});
    lab.ok(on_web("reboot", json!({"params": force}))).await;
    let suspend = json!({"labels": {"suspended": "unpaid"}, "autostart": false, "power": "stopped"});
    lab.ok(on_web("update", json!({"spec": suspend, "params": force}))).await;
    assert_eq!(lab.kinds(), ["shutdown", "start", "config", "shutdown"]);
    let start = on_web("start", json!({"expect": {"labels": {"suspended": null}}}));
    lab.refuses(start, Code::PreconditionFailed, "expect.labels.suspended").await;
}

#[tokio::test]
async fn neither_the_ha_manager_nor_a_rollback_cuts_the_power_without_force() {
    let lab = Lab::new().await;
    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "good"}}))).await;
    let rollback = on_web("rollback", json!({"params": {"snapshot": "good", "timeout": "1s"}}));
    lab.sim.set_ha(WEB, true);
    for job in [
        on_web("stop", json!({})),
        on_web("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"})),
        on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}})),
        rollback.clone(),
    ] {
        lab.refuses(job, Code::DisruptionNotAllowed, "params.force").await;
    }
    lab.ok(on_web("reboot", json!({}))).await;

    lab.sim.set_ha(WEB, false);
    lab.sim.set_guest(WEB, Guest { ignores_shutdown: true, ..Guest::default() });
    assert_eq!(lab.run(rollback).await.failure().code, Code::Timeout);
    assert_eq!(lab.kinds(), ["snapshot", "reboot"]);
}

#[tokio::test]
async fn power_actions_suit_the_state_or_say_why_not() {
    let lab = Lab::new().await;
    assert!(!lab.ok(on_web("start", json!({}))).await.changed);
    lab.sim.set_power(WEB, Power::Paused);
    lab.ok(on_web("start", json!({}))).await;
    assert_eq!(lab.kinds(), ["resume"]);
    lab.sim.set_power(WEB, Power::Paused);
    lab.ok(on_web("stop", json!({}))).await;
    assert_eq!(lab.kinds(), ["resume", "resume", "shutdown"]);
    for action in ["reboot", "reset", "pause", "resume"] {
        lab.refuses(on_web(action, json!({})), Code::InvalidState, "stopped").await;
    }
}

#[tokio::test]
async fn pruning_keeps_the_newest_with_the_prefix_and_all_others() {
    let lab = Lab::new().await;
    let take = |name| on_web("snapshot", json!({"params": {"snapshot": name}}));
    // The order in which they were taken counts, and not the times in their names.
    let [first, second, third] = [3, 2, 1].map(|day| format!("n-2001010{day}-020000-1a2b"));
    for name in [&first, "manual", "n-mine", &second, &third] {
        lab.ok(take(name)).await;
    }
    lab.refuses(take("manual"), Code::AlreadyExists, "manual").await;
    lab.refuses(take("current"), Code::InvalidSpec, "params.snapshot").await;
    lab.refuses(on_web("snapshot", json!({"params": {"prefix": "1-"}})), Code::InvalidSpec, "params.prefix")
        .await;
    lab.ok(on_web("snapshot", json!({"params": {"prefix": "n-", "keep": 2}}))).await;
    let left = lab.web().snapshots;
    assert!(
        matches!(&left[..], [manual, old, new, _] if manual == "manual" && *old == third && new.starts_with("n-2")),
        "{left:?}"
    );
    lab.ok(on_web("delete_snapshot", json!({"params": {"prefix": "n-", "keep": 0}}))).await;
    assert_eq!(lab.web().snapshots, ["manual", "n-mine"]);
    assert!(!lab.ok(on_web("delete_snapshot", json!({"params": {"snapshot": third}}))).await.changed);
}

#[tokio::test]
async fn a_rollback_leaves_a_running_vm_running() {
    for with_memory in [false, true] {
        let lab = Lab::new().await;
        lab.ok(on_web("snapshot", json!({"params": {"snapshot": "good", "with_memory": with_memory}}))).await;
        lab.ok(update(json!({"labels": {"paid": "1"}, "autostart": true}))).await;
        lab.ok(on_web("rollback", json!({"params": {"snapshot": "good"}}))).await;
        let vm = lab.web();
        assert_eq!((vm.power, vm.get("onboot"), vm.get("tags")), (Power::Running, None, Some("paid+1")));
    }
}

#[tokio::test]
async fn a_job_on_an_ha_vm_ends_when_the_manager_has_acted() {
    let lab = Lab::with(|options| options.ha_delay = std::time::Duration::from_millis(300)).await;
    lab.sim.set_ha(WEB, true);
    lab.ok(on_web("migrate", json!({"params": {"node": "pve3"}}))).await;
    assert_eq!((lab.web().node.as_str(), lab.web().get("lock")), ("pve3", None));
    lab.ok(on_web("stop", json!({"params": {"force": true}}))).await;
    assert_eq!(lab.web().power, Power::Stopped);

    let migration = lab.sim.controls.tasks.hold_next_of("qmigrate");
    migration.fail("migration aborted");
    let failure = lab.run(on_web("migrate", json!({"params": {"node": "pve2"}}))).await.failure();
    assert!(failure.message.contains("migration aborted"), "{failure:?}");
}

#[tokio::test]
async fn a_vm_lives_its_life_on_every_release() {
    for release in [Release::V6, Release::V7, Release::V8, Release::V9] {
        let lab = Lab::with(|options| options.release = release).await;
        let spec = json!({"memory": "3GiB", "disks": {"scsi0": {"size": "11GiB"}}, "power": "running"});
        assert_eq!(lab.ok(clone_as("new", spec)).await.state.unwrap()["memory"], "3GiB");
        for action in ["read", "reboot", "migrate", "stop", "delete"] {
            lab.ok(json!({"vm": "new", "action": action})).await;
        }
        assert_eq!(
            lab.kinds(),
            ["clone", "config", "resize", "start", "reboot", "migrate", "shutdown", "destroy"]
        );
    }
}
