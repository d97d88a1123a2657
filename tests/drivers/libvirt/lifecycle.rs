//! A VM from its making to its end.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use serde_json::json;
use vmjobs_engine::{Driver, MemoryJournal, ReopenedBy};
use vmjobs_schemas::{Code, Power};
use vmjobs_tests::{
    conformance::{apply, job, resume},
    needs,
};

use super::{
    daemon::{Daemon, driver},
    guest::{Guest, IMAGE},
};

#[tokio::test]
async fn the_examples_create_resize_snapshot_and_delete_a_vm() {
    let Some(daemon) = Daemon::shared() else { return };
    let driver = driver(json!({"url": daemon.url}));
    let run = async |file: &str| {
        let bytes = std::fs::read(needs::repository().join("docs/examples").join(file)).unwrap();
        let jobs = vmjobs_schemas::read_file(&bytes).unwrap();
        apply(&driver, &jobs[0]).await.success()
    };

    let created = run("libvirt.yaml").await;
    assert_eq!(created.resource.unwrap().power, Some(Power::Running));
    let resized = run("libvirt-resize.yaml").await;
    assert!(!resized.reboot_required && !resized.disruptive, "{resized:?}");
    assert_eq!(daemon.virsh("vcpucount demo-1 --live --active").await.trim(), "2");
    assert!(daemon.virsh("domblkinfo demo-1 vda").await.contains("2147483648"));
    run("libvirt-snapshot.yaml").await;
    assert!(daemon.virsh("snapshot-list demo-1 --name").await.starts_with("nightly-"));
    let uid = run("libvirt-delete.yaml").await.resource.unwrap().id;

    assert!(daemon.try_virsh("dominfo demo-1").await.is_err());
    let volumes = daemon.virsh("vol-list default").await;
    assert!(
        !volumes.contains("demo-1") && !volumes.contains(&uid) && volumes.contains("idle.qcow2"),
        "{volumes}"
    );
}

#[tokio::test]
async fn names_labels_and_descriptions_stay_text() {
    let Some(guest) = Guest::absent("text").await else { return };
    let name = "--é 'x\"; <b>&$(id)";
    let text = " --live '\"; undefine marker\n</description>&amp;\t\\ é ]]> ";
    let spec = json!({"image": IMAGE, "labels": {name: text}, "description": text});
    let created = guest.run(json!({"vm": name, "action": "create", "spec": spec})).await.success();
    assert_eq!(created.resource.unwrap().name.as_deref(), Some(name));
    assert_eq!(created.state.as_ref().unwrap()["labels"], spec["labels"]);
    assert_eq!(created.state.unwrap()["description"], text);

    let spec =
        json!({"labels": {name: text, "more": format!("{text}\r")}, "description": format!("{text}\r\n")});
    let update = json!({"vm": name, "action": "update", "spec": spec});
    let state = guest.run(update.clone()).await.success().state.unwrap();
    assert_eq!((&state["labels"], &state["description"]), (&spec["labels"], &json!(format!("{text}\n"))));
    assert!(!guest.run(update).await.success().changed);

    let snapshot = json!({"snapshot": name});
    let taken = guest.run(json!({"vm": name, "action": "snapshot", "params": snapshot})).await.success();
    assert_eq!(taken.resource.unwrap().details["snapshots"], json!([name]));
    let listed = guest.driver().list().await.unwrap();
    assert_eq!(listed.iter().find(|vm| vm.subject == name).unwrap().labels[name], text);

    let cleared = json!({"labels": {name: null, "more": null}, "description": null});
    let state =
        guest.run(json!({"vm": name, "action": "update", "spec": cleared})).await.success().state.unwrap();
    assert!(state.get("labels").is_none() && state.get("description").is_none(), "{state}");
}

#[tokio::test]
async fn a_number_names_the_vm_of_that_name_and_not_the_one_that_runs_under_it() {
    let Some(other) = Guest::running("numbered").await else { return };
    let number = other.virsh("domid VM").await.trim().to_owned();
    let stop = json!({"vm": number, "action": "stop"});
    assert_eq!(other.run(stop.clone()).await.failure().code, Code::NotFound);
    other.run(json!({"vm": number, "action": "create"})).await.success();
    assert!(!other.run(stop).await.success().changed);
    assert_eq!(other.power().await, Some(Power::Running));
}

#[tokio::test]
async fn a_guest_that_ignores_its_power_button_is_cut_off_only_with_force() {
    let Some(guest) = Guest::absent("deaf").await else { return };
    let spec = json!({"memory": "32MiB", "disks": {"vda": {"size": "1MiB"}}, "power": "running"});
    guest.run(json!({"action": "create", "spec": spec})).await.success();
    let gently = guest.run(json!({"action": "stop", "params": {"timeout": "200ms"}})).await;
    assert_eq!(gently.failure().code, Code::Timeout);
    assert_eq!(guest.power().await, Some(Power::Running));

    let params = json!({"timeout": "200ms", "force": true});
    let hard = guest.run(json!({"action": "stop", "params": params})).await.success();
    assert_eq!(hard.steps, ["shut down", "power off"]);
    assert_eq!(guest.power().await, Some(Power::Stopped));

    let blind = guest.run(json!({"action": "start", "params": {"wait_for": "address"}})).await;
    assert!(!blind.outcome.changed && blind.failure().message.starts_with("params.wait_for"));

    guest.virsh("snapshot-create-as VM off; start VM").await;
    let back = |force| json!({"action": "rollback", "params": {"snapshot": "off", "timeout": "200ms", "force": force}});
    assert_eq!(guest.run(back(false)).await.failure().code, Code::Timeout);
    let steps = guest.run(back(true)).await.success().steps;
    assert_eq!(steps[..3], ["shut down", "power off", "roll back to off"]);
    assert_eq!(guest.power().await, Some(Power::Running));
}

#[tokio::test]
async fn a_clone_has_its_own_identity_disks_and_seed() {
    let Some(source) = Guest::stopped("template").await else { return };
    let cloud_init = json!({"addresses": {"lan": {"ip": "dhcp"}}});
    let template =
        source.update(json!({"nics": {"lan": {"network": "user"}}, "cloud_init": cloud_init})).await;
    let Some(clone) = Guest::absent("copy").await else { return };
    let spec = json!({"disks": {"boot": {"size": "8MiB"}}, "cloud_init": {"user": "ops"}});
    let fields = json!({"action": "clone", "params": {"from": "template", "storage": "copy"}, "spec": spec});
    let cloned = clone.run(fields.clone()).await.success();

    let (old, new) = (template.state.unwrap(), cloned.state.unwrap());
    assert_ne!(template.resource.unwrap().uid, cloned.resource.unwrap().uid);
    assert_ne!(old["nics"]["lan"]["mac"], new["nics"]["lan"]["mac"]);
    assert_eq!(new["disks"], json!({"vda": {"size": "8MiB", "storage": "copy"}}));
    let seed = std::fs::read(clone.folder().join(&clone.volumes()[0])).unwrap();
    let seed = String::from_utf8_lossy(&seed);
    for expected in ["\"local-hostname\":\"copy\"", new["nics"]["lan"]["mac"].as_str().unwrap()] {
        assert!(seed.contains(expected), "the seed lacks {expected}");
    }
    assert_eq!(source.state().await, old);
    assert_eq!(clone.run(fields).await.failure().code, Code::AlreadyExists);

    source.start().await;
    let of_running = json!({"vm": "copy-2", "action": "clone", "params": {"from": "template"}});
    assert_eq!(clone.run(of_running).await.failure().code, Code::InvalidState);
}

#[tokio::test]
async fn a_clone_reaches_nothing_of_its_sources_and_starts_with_its_firmware() {
    let (Some(source), Some(clone)) = (Guest::absent("wired").await, Guest::absent("rewired").await) else {
        return;
    };
    let folder = source.folder().display().to_string();
    let domain = source.daemon.file(&format!(
        "<domain type='qemu'><name>wired</name><memory unit='MiB'>16</memory><features><acpi/></features>
           <sysinfo type='smbios'><system><entry name='serial'>theirs-1</entry><entry name='product'>Shop</entry></system></sysinfo>
           <os><type>hvm</type><loader readonly='yes' type='pflash'>{folder}/code</loader><nvram>{folder}/variables</nvram></os>
           <devices>
             <serial type='unix'><source mode='bind' path='{folder}/wired.sock'/><log file='{folder}/theirs.log'/></serial>
             <serial type='tcp'><source mode='bind' host='127.0.0.1' service='1'/></serial>
             <interface type='bridge'><source bridge='lo'/><virtualport type='openvswitch'/>
               <filterref filter='clean-traffic'><parameter name='IP' value='192.0.2.10'/></filterref></interface>
           </devices></domain>"
    ));
    source
        .virsh(&format!("vol-create-as VM code 128K; vol-create-as VM variables 128K; define {domain}"))
        .await;
    clone.run(json!({"action": "clone", "params": {"from": "wired"}})).await.success();

    let (old, new) = (source.virsh("dumpxml VM").await, clone.virsh("dumpxml VM").await);
    let port = old.lines().find(|line| line.contains("interfaceid")).unwrap();
    for theirs in [port, "theirs-1", "/wired.sock", "/theirs.log", "'tcp'", "192.0.2.10"] {
        assert!(old.contains(theirs) && !new.contains(theirs), "{theirs} is in {new}");
    }
    let variables = format!("{folder}/{}_VARS.fd</nvram>", clone.virsh("domuuid VM").await.trim());
    for own in
        [variables.as_str(), "interfaceid", "Shop", "/rewired.sock", "/rewired-theirs.log", "clean-traffic"]
    {
        assert!(new.contains(own), "{own} is not in {new}");
    }
    // The clone has yet to copy them.
    let spared = source.run(json!({"action": "delete"})).await.success().spared;
    assert!(matches!(&spared[..], [file] if file.thing.name.ends_with("/variables")), "{spared:?}");
    clone.update(json!({"nics": {"net0": null}})).await;
    clone.virsh("start VM --paused").await;
    let snapshot =
        json!({"action": "snapshot", "params": {"snapshot": "a", "with_memory": true}, "dry_run": true});
    assert!(clone.run(snapshot).await.failure().message.contains("UEFI"));
}

#[tokio::test]
async fn a_rebuild_checks_its_image_first_and_keeps_id_macs_and_data_disks() {
    let Some(guest) = Guest::stopped("rebuilt").await else { return };
    let disks = json!({"vda": {"size": "4MiB"}, "vdb": {"size": "1MiB"}});
    let before = guest.update(json!({"disks": disks, "nics": {"net0": {"network": "user"}}})).await;
    guest.start().await;
    let data = guest.volumes().remove(1);

    let missing = guest.run(json!({"action": "rebuild", "spec": {"image": "nothing.qcow2"}})).await;
    assert!(!missing.outcome.changed);
    assert_eq!(missing.failure().message, "spec.image: there is no volume rebuilt/nothing.qcow2");

    // Put there behind libvirt's back, as images usually are.
    std::fs::copy(guest.daemon.dir.join("pool/idle.qcow2"), guest.folder().join("new.qcow2")).unwrap();
    let after = guest.run(json!({"action": "rebuild", "spec": {"image": "new.qcow2"}})).await.success();
    guest.await_boot(2).await;
    assert_eq!(before.resource.unwrap().uid, after.resource.unwrap().uid);
    let (before, after) = (before.state.unwrap(), after.state.unwrap());
    assert_eq!((&before["nics"], &before["disks"]), (&after["nics"], &after["disks"]));
    let volumes = guest.volumes();
    assert!(
        volumes.len() == 3 && volumes.contains(&data) && !volumes.contains(&"boot".into()),
        "{volumes:?}"
    );
}

#[tokio::test]
async fn a_running_guest_is_snapshotted_only_with_its_memory_and_goes_back_without_booting() {
    let Some(guest) = Guest::running("remembered").await else { return };
    let without = guest.run(json!({"action": "snapshot", "params": {"snapshot": "before"}})).await;
    assert!(without.failure().message.starts_with("params.with_memory"));
    let take = json!({"action": "snapshot", "params": {"snapshot": "before", "with_memory": true}});
    guest.run(take.clone()).await.success();
    assert_eq!(guest.run(take).await.failure().code, Code::AlreadyExists);

    let rollback = json!({"action": "rollback", "params": {"snapshot": "before"}});
    guest.update(json!({"labels": {"paid": "yes"}})).await;
    let back = guest.run(rollback.clone()).await.success();
    assert_eq!(back.steps, ["roll back to before", "set labels"]);
    assert_eq!(back.state.unwrap()["labels"]["paid"], "yes");

    // The snapshot lacks this disk, which a guest that was cut off would leave half written.
    guest.update(json!({"disks": {"vdb": {"size": "1MiB"}}})).await;
    let back = guest.run(rollback).await.success();
    assert_eq!(back.steps[..2], ["shut down", "roll back to before"]);
    assert!(matches!(&back.spared[..], [disk] if disk.thing.name.contains("-vdb-")), "{back:?}");
    assert_eq!(back.resource.unwrap().power, Some(Power::Running));
    assert!(back.state.unwrap()["disks"].get("vdb").is_none());
    assert_eq!(guest.boots(), 1);
}

#[tokio::test]
async fn a_rollbacks_dry_run_tells_what_the_snapshot_brings_back() {
    let Some(guest) = Guest::stopped("foretold").await else { return };
    guest.update(json!({"disks": {"vdb": {"size": "2MiB"}}})).await;
    guest.run(json!({"action": "snapshot", "params": {"snapshot": "before"}})).await.success();
    guest.update(json!({"memory": "48MiB", "disks": {"vda": {"size": "3MiB"}, "vdb": null}})).await;

    let back = async |dry_run: bool| {
        let fields = json!({"action": "rollback", "params": {"snapshot": "before"}, "dry_run": dry_run});
        guest.run(fields).await.success().changes
    };
    let foretold = back(true).await;
    let paths: Vec<_> = foretold.iter().map(|change| change.path.as_str()).collect();
    assert_eq!(paths, ["disks.vda.size", "disks.vdb.size", "disks.vdb.storage", "memory"]);
    assert_eq!(back(false).await, foretold);
}

#[tokio::test]
async fn pruning_goes_by_the_order_in_which_snapshots_were_taken() {
    let Some(guest) = Guest::stopped("pruned").await else { return };
    let (older, newer) = ("n-20260101-020000-ffff", "n-20260101-020000-0000");
    guest.virsh(&[older, "other", newer].map(|name| format!("snapshot-create-as VM {name}")).join(";")).await;
    let taken =
        guest.run(json!({"action": "snapshot", "params": {"prefix": "n-", "keep": 2}})).await.success();
    let left = taken.resource.unwrap().details["snapshots"].clone();
    assert!(left[0] == "other" && left[1] == newer && left[2].is_string() && left[3].is_null(), "{left}");
}

#[tokio::test]
async fn a_create_whose_copy_failed_leaves_nothing_and_is_made_by_a_retry() {
    let Some(guest) = Guest::absent("unfinished").await else { return };
    let Some(full) = Guest::absent("unwritable").await else { return };
    let disks = json!({"vda": {"size": "2MiB"}, "vdb": {"image": IMAGE, "storage": "unwritable"}});
    let spec = json!({"image": IMAGE, "disks": disks, "cloud_init": {"user": "ops"}, "autostart": true});
    let job = job(json!({"vm": "unfinished", "action": "create", "spec": spec}));
    let (driver, journal) = (guest.driver(), MemoryJournal::default());
    let mode = |mode| std::fs::set_permissions(full.folder(), Permissions::from_mode(mode)).unwrap();
    mode(0o555);
    let failed = resume(&driver, &job, &journal).await;
    mode(0o755);
    assert!(failed.failure().step.unwrap().starts_with("create vdb"));
    assert_eq!((guest.power().await, guest.volumes()), (None, Vec::new()));

    journal.reopen(ReopenedBy::Retry);
    let state = resume(&driver, &job, &journal).await.success().state.unwrap();
    assert_eq!((&state["disks"]["vda"]["size"], &state["autostart"]), (&json!("2MiB"), &json!(true)));
    assert_eq!((guest.volumes().len(), full.volumes().len()), (2, 1));

    full.virsh(&format!("vol-delete {} VM", full.volumes()[0])).await;
    let ensured = guest.run(json!({"action": "ensure", "spec": {"image": IMAGE}})).await.failure();
    assert!(ensured.message.contains("has no volume for `vdb`"), "{ensured}");
}

#[tokio::test]
async fn a_guest_that_would_be_lost_or_corrupted_is_left_alone() {
    let Some(guest) = Guest::running("fragile").await else { return };
    guest.virsh("managedsave VM").await;
    assert_eq!(guest.refusal(json!({"disks": {"vda": {"size": "2MiB"}}})).await.code, Code::InvalidState);

    guest.run(json!({"action": "start"})).await.success();
    guest.virsh("undefine VM").await;
    assert_eq!(guest.run(json!({"action": "reboot"})).await.failure().code, Code::InvalidState);
    assert_eq!(guest.refusal(json!({"memory": "48MiB"})).await.code, Code::InvalidState);
    guest.run(json!({"action": "delete", "params": {"force": true}})).await.success();
    assert_eq!((guest.power().await, guest.volumes()), (None, Vec::new()));
}

#[tokio::test]
async fn a_new_vm_boots_from_the_disk_that_has_an_image() {
    for (system, data) in [("vda", "sdb"), ("vdb", "vda")] {
        let Some(guest) = Guest::absent(&format!("boots-{system}")).await else { return };
        let spec = json!({"memory": "32MiB", "disks": {system: {"image": IMAGE}, data: {"size": "1MiB"}}});
        guest.run(json!({"action": "create", "spec": spec})).await.success();
        let grown = guest.update(json!({"disks": {"boot": {"size": "8MiB"}}})).await.state.unwrap();
        assert_eq!(grown["disks"][system]["size"], "8MiB", "{}", guest.virsh("dumpxml VM").await);
    }
}
