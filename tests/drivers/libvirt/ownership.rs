//! What `delete` and `rebuild` destroy, and what they spare and name.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Outcome, ThingKind};

use super::{
    daemon::Daemon,
    guest::{Guest, IMAGE},
};

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

fn destroyed_disks(outcome: &Outcome) -> Vec<&str> {
    outcome
        .destroys
        .iter()
        .filter(|thing| thing.kind == ThingKind::Disk)
        .map(|it| file_name(&it.name))
        .collect()
}

/// Checks that exactly these files are spared, each for a reason that has the given words.
#[track_caller]
fn assert_spared(outcome: &Outcome, expected: &[(&str, &str)]) {
    let spared = &outcome.spared;
    for (name, words) in expected {
        let found = spared.iter().find(|it| file_name(&it.thing.name) == *name && it.reason.contains(words));
        assert!(found.is_some_and(|it| Path::new(&it.thing.name).exists()), "{name}, {words}: {spared:#?}");
    }
    assert_eq!(spared.len(), expected.len(), "{spared:#?}");
}

/// Runs a job dry and then for real, which must agree on what goes and what stays.
async fn as_foretold(guest: &Guest<'_>, mut fields: Value) -> Outcome {
    fields["dry_run"] = true.into();
    let foretold = guest.run(fields.clone()).await.success();
    fields["dry_run"] = false.into();
    let outcome = guest.run(fields).await.success();
    assert_eq!((&foretold.destroys, &foretold.spared), (&outcome.destroys, &outcome.spared));
    outcome
}

fn disk(slot: &str, path: &Path, format: &str, more: &str) -> String {
    let path = path.display();
    format!(
        "<disk type='file'><driver type='{format}'/><source file='{path}'/><target dev='{slot}'/>{more}</disk>"
    )
}

/// As its owner would, without telling libvirt.
fn make_overlay(base: &Path, overlay: &Path) {
    let mut create = Command::new("qemu-img");
    create.args(["create", "-q", "-f", "qcow2", "-F", "qcow2", "-b"]).arg(base).arg(overlay);
    assert!(create.status().unwrap().success());
}

#[tokio::test]
async fn delete_spares_what_is_detached_shared_or_under_another_volume() {
    let Some(guest) = Guest::stopped("doomed").await else { return };
    let disk = json!({"size": "1MiB"});
    guest
        .update(json!({"disks": {"vdb": disk, "vdc": disk, "vdd": disk}, "cloud_init": {"user": "a"}}))
        .await;
    guest.update(json!({"disks": {"vdb": null}})).await;
    let [_boot, _seed, detached, shared, own] = <[String; 5]>::try_from(guest.volumes()).unwrap();
    let Some(other) = Guest::stopped("heir").await else { return };
    other.virsh(&format!("attach-disk VM {}/{shared} vdb --config", guest.folder().display())).await;
    make_overlay(&guest.folder().join("boot"), &other.folder().join("overlay"));

    let outcome = as_foretold(&guest, json!({"action": "delete"})).await;
    assert_eq!(destroyed_disks(&outcome), [own]);
    assert_spared(
        &outcome,
        &[("boot", "overlay is layered on"), (&detached, "was detached"), (&shared, "heir uses")],
    );
    assert_eq!((guest.power().await, guest.volumes()), (None, vec!["boot".into(), detached, shared]));
}

#[tokio::test]
async fn what_snapshots_leave_of_a_vms_data_is_deleted_or_named() {
    let Some(guest) = Guest::stopped("layers").await else { return };
    guest.virsh("snapshot-create-as VM early").await;
    guest.update(json!({"disks": {"vdb": {"size": "1MiB"}}})).await;
    let added = guest.volumes().remove(1);
    guest.virsh("snapshot-revert VM early; snapshot-create-as VM top --disk-only --no-metadata").await;

    let outcome = guest.run(json!({"action": "delete"})).await.success();
    assert_eq!(destroyed_disks(&outcome), ["boot.top"]);
    assert_spared(&outcome, &[("boot", "only layered on it"), (&added, "is not attached")]);
}

#[tokio::test]
async fn a_delete_does_not_take_a_renamed_vm_for_one_that_has_gone() {
    let Some(guest) = Guest::stopped("maiden").await else { return };
    let uid = guest.virsh("domuuid VM").await.trim().to_owned();
    guest.virsh("domrename VM married").await;
    let delete = json!({"action": "delete", "expect": {"uid": uid}});
    let refusal = guest.run(delete.clone()).await.failure();
    assert!(refusal.code == Code::PreconditionFailed && refusal.message.ends_with("as married"), "{refusal}");
    guest.virsh("undefine married").await;
    assert!(!guest.run(delete).await.success().changed);
}

#[tokio::test]
async fn delete_goes_by_what_a_file_is_and_not_by_its_path() {
    let (Some(guest), Some(other)) = (Guest::absent("linked").await, Guest::absent("linking").await) else {
        return;
    };
    let (folder, alias) = (guest.folder(), guest.daemon.dir.join("alias"));
    // Files of one size that are written in one tick of the clock would pass for one file.
    for (blocks, name) in (1..).zip(["by-folder", "by-file", "golden", "by-hand", "by-size"]) {
        std::fs::write(folder.join(name), vec![0; blocks * 512]).unwrap();
    }
    std::fs::write(guest.daemon.dir.join("stray"), [0; 512]).unwrap();
    symlink(&folder, &alias).unwrap();
    symlink(folder.join("by-file"), other.folder().join("renamed")).unwrap();
    symlink(folder.join("by-size"), guest.daemon.dir.join("stray-link")).unwrap();
    let ours = [
        disk("vdb", &folder.join("by-folder"), "raw", ""),
        disk("vdc", &folder.join("by-file"), "raw", ""),
        disk("vdd", &folder.join("golden"), "raw", "<transient/>"),
        disk("vde", &folder.join("by-hand"), "raw", ""),
        disk("vdf", &guest.daemon.dir.join("stray"), "raw", ""),
        disk("vdg", &folder.join("by-size"), "raw", ""),
    ];
    let theirs = [
        disk("vdb", &alias.join("by-folder"), "raw", ""),
        disk("vdc", &other.folder().join("renamed"), "raw", ""),
        disk("vdd", &guest.daemon.dir.join("stray-link"), "raw", ""),
    ];
    guest.virsh(&guest.definition("", &ours.concat())).await;
    other.virsh(&other.definition("", &theirs.concat())).await;

    let outcome = as_foretold(&guest, json!({"action": "delete"})).await;
    // The other domain has a `boot` too, which is another file.
    assert_eq!(destroyed_disks(&outcome), ["boot", "by-hand"]);
    let spared = [
        ("by-folder", "alias"),
        ("by-file", "renamed"),
        ("by-size", "stray-link"),
        ("golden", "transient"),
        ("stray", "outside any pool"),
    ];
    assert_spared(&outcome, &spared);
    assert_eq!(guest.volumes(), ["by-file", "by-folder", "by-size", "golden"]);
}

#[tokio::test]
async fn uefi_variables_go_with_the_last_domain_that_names_them() {
    let Some(guest) = Guest::absent("uefi").await else { return };
    guest.virsh("vol-create-as VM code 128K; vol-create-as VM variables 128K").await;
    for name in ["uefi", "uefi-twin"] {
        let folder = guest.folder().display().to_string();
        let domain = guest.daemon.file(&format!(
            "<domain type='qemu'><name>{name}</name><memory>1024</memory><features><acpi/></features>
               <os><type>hvm</type><loader readonly='yes' type='pflash'>{folder}/code</loader>
                 <nvram>{folder}/variables</nvram></os></domain>"
        ));
        guest.virsh(&format!("define {domain}")).await;
    }
    assert_spared(
        &as_foretold(&guest, json!({"action": "delete"})).await,
        &[("variables", "uefi-twin uses")],
    );
    assert_spared(&guest.run(json!({"vm": "uefi-twin", "action": "delete"})).await.success(), &[]);
    assert_eq!(guest.volumes(), ["code"]);
}

/// On a daemon of its own, since no disk there can be deleted meanwhile.
#[tokio::test]
async fn an_overlay_outside_any_pool_keeps_its_base() {
    let Some(daemon) = Daemon::private() else { return };
    let (guest, other) = (Guest::on(&daemon, "base").await, Guest::on(&daemon, "layered").await);
    guest.virsh(&guest.definition("", "")).await;
    let overlay = daemon.dir.join("overlay");
    make_overlay(&guest.folder().join("boot"), &overlay);
    other.virsh(&other.definition("", &disk("vdb", &overlay, "qcow2", ""))).await;

    let outcome = as_foretold(&guest, json!({"action": "rebuild", "spec": {"image": IMAGE}})).await;
    assert!(outcome.destroys.is_empty());
    assert_spared(&outcome, &[("boot", "overlay, which may be layered on it")]);
}

/// On a daemon of its own, likewise.
#[tokio::test]
async fn a_chain_that_libvirt_cannot_follow_keeps_its_base() {
    let Some(daemon) = Daemon::private() else { return };
    let (guest, other) = (Guest::on(&daemon, "base").await, Guest::on(&daemon, "layered").await);
    let (asleep, middle, top) =
        (daemon.dir.join("asleep"), daemon.dir.join("middle"), other.folder().join("top"));
    guest.virsh(&guest.definition("", "")).await;
    guest.virsh(&format!("pool-define-as asleep dir --target {}; pool-build asleep", asleep.display())).await;
    make_overlay(&guest.folder().join("boot"), &middle);
    make_overlay(&middle, &top);
    make_overlay(&guest.folder().join("boot"), &asleep.join("overlay"));

    let named = format!(
        "<backingStore type='file'><format type='qcow2'/><source file='{}'/></backingStore>",
        middle.display()
    );
    let by_volume = "<disk type='volume'><driver type='qcow2'/><source pool='asleep' volume='overlay'/><target dev='vdb'/></disk>";
    let delete = json!({"action": "delete", "dry_run": true});
    for (drive, words) in [
        (disk("vdb", &top, "qcow2", ""), "middle, which may be layered on it"),
        (disk("vdb", &top, "qcow2", &named), "middle, which may be layered on it"),
        (by_volume.to_owned(), "asleep/overlay, which may be layered on it"),
        (disk("vdb", &asleep.join("unmounted"), "qcow2", ""), "unmounted, which may be layered on it"),
    ] {
        other.virsh(&format!("undefine VM; {}", other.definition("", &drive))).await;
        assert_spared(&guest.run(delete.clone()).await.success(), &[("boot", words)]);
    }
    other
        .virsh(&format!("undefine VM; {}", other.definition("", &by_volume.replace("asleep", "layered"))))
        .await;
    assert_eq!(destroyed_disks(&guest.run(delete).await.success()), ["boot"]);
}

#[tokio::test]
async fn a_replaced_seed_stays_while_another_domain_has_it() {
    let (Some(guest), Some(other)) = (Guest::stopped("lending").await, Guest::stopped("virt-cloned").await)
    else {
        return;
    };
    let update = |cloud_init| json!({"action": "update", "spec": {"cloud_init": cloud_init}});
    let rebuild = json!({"action": "rebuild", "spec": {"image": IMAGE, "cloud_init": {"user": "c"}}});
    guest.run(update(json!({"user": "a"}))).await.success();
    for (slot, job) in [("vdx", update(json!({"user": "b"}))), ("vdy", rebuild), ("vdz", update(Value::Null))]
    {
        let drives = guest.virsh("domblklist VM").await;
        let seed = drives.split_whitespace().find(|word| word.contains("/cidata-")).unwrap();
        other.virsh(&format!("attach-disk VM {seed} {slot} --mode readonly --config")).await;
        assert_spared(&as_foretold(&guest, job).await, &[(file_name(seed), "virt-cloned uses")]);
    }
}

#[tokio::test]
async fn rebuild_replaces_only_a_disk_that_the_vm_boots_from() {
    let Some(guest) = Guest::absent("booting").await else { return };
    let rebuild = json!({"action": "rebuild", "spec": {"image": IMAGE}});
    let nic = "<interface type='user'><mac address='52:54:00:00:00:09'/><boot order='1'/></interface>";
    guest.virsh(&guest.definition("", nic)).await;
    let refused = guest.run(rebuild.clone()).await;
    assert!(!refused.outcome.changed);
    assert_eq!((refused.failure().code, guest.volumes()), (Code::InvalidState, vec!["boot".into()]));

    let system = guest.daemon.file(&disk("vdb", &guest.folder().join("system"), "raw", "<boot order='2'/>"));
    guest.virsh(&format!("vol-create-as VM system 1M; attach-device VM {system} --config")).await;
    guest.update(json!({"nics": {"net0": null}})).await;
    assert_eq!(destroyed_disks(&as_foretold(&guest, rebuild).await), ["system"]);
    assert!(guest.volumes().contains(&"boot".into()) && guest.volumes().len() == 2);
}
