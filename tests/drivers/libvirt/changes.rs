//! What an update changes, when, and what it leaves.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;
use vmjobs_engine::{Call, Fault, MemoryJournal, Next, Platform, Prepared};
use vmjobs_schemas::Code;
use vmjobs_tests::conformance::{POLICY, job, resume};

use super::guest::{Guest, IMAGE};

#[tokio::test]
async fn xml_that_the_job_does_not_name_is_kept() {
    let Some(guest) = Guest::absent("foreign").await else { return };
    let elements = "<title>Theirs</title>
        <metadata><o:app xmlns:o='urn:other' xmlns:p='urn:more' p:id='7' xml:lang='de'>
          <!-- a note --><inner xmlns='urn:default' a='1&#9;&#10;2'>x &amp; <b/> y</inner></o:app></metadata>
        <cputune><shares>512</shares></cputune><on_crash>preserve</on_crash>
        <q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'><q:arg value='-no-fd-bootchk'/></q:commandline>";
    let devices = "<graphics type='vnc' passwd='secret'><listen type='none'/></graphics>
        <disk type='file' device='cdrom'><target dev='hda'/></disk>
        <interface type='user'><mac address='52:54:00:00:00:07'/><model type='e1000'/><link state='down'/></interface>";
    guest.virsh(&guest.definition(elements, devices)).await;
    let dump = async || guest.virsh("dumpxml VM --security-info").await;
    let before = dump().await;

    let outcome = guest.update(json!({"memory": "48MiB", "nics": {"net0": {"model": "virtio"}}})).await;
    let paths: Vec<_> = outcome.changes.iter().map(|change| change.path.as_str()).collect();
    assert_eq!(paths, ["memory", "nics.net0.model"]);
    let after = dump().await;
    let theirs: Vec<_> = after.lines().filter(|line| !line.contains("vmjobs:notes")).collect();
    let expected = before.replace(">32768<", ">49152<").replace("'e1000'", "'virtio'");
    assert_eq!(theirs, expected.lines().collect::<Vec<_>>());
}

#[tokio::test]
async fn another_tools_edit_between_plan_and_write_is_not_overwritten() {
    let Some(guest) = Guest::stopped("raced").await else { return };
    let job = job(json!({"vm": "raced", "action": "update", "spec": {"memory": "48MiB"}}));
    let (driver, spec, marker) = (guest.driver(), job.spec_or_empty(), Uuid::new_v4());
    let call = Call { vm: "raced", password: None, spec, marker, token: marker, elapsed: Default::default() };
    // As every release journals it.
    let xml = guest.virsh("dumpxml VM --inactive --security-info").await;
    let write =
        json!({"op": "define", "xml": xml, "stamp": "new", "replaces": hex::encode(Sha256::digest(&xml))});
    let mut step = json!({"node": "localhost", "vm": guest.virsh("domuuid VM").await.trim(), "write": write});
    assert_eq!(driver.prepare(&mut step, &call).await, Ok(Prepared::Needed));

    guest.virsh("desc VM --config --title theirs").await;
    assert!(matches!(driver.prepare(&mut step, &call).await, Err(Fault::Stale(_))));
}

#[tokio::test]
async fn reboot_required_is_set_exactly_while_the_guest_differs_from_its_definition() {
    let Some(guest) = Guest::stopped("staged").await else { return };
    guest.update(json!({"nics": {"net0": {"network": "user"}}})).await;
    guest.start().await;
    let there_and_back = [
        (json!({"cpu": {"cores": 2}}), json!({"cpu": {"sockets": 2, "cores": 1}})),
        (json!({"cpu": {"model": "host-model"}}), json!({"cpu": {"model": null}})),
        (json!({"libvirt": {"max_memory": "128MiB"}}), json!({"libvirt": {"max_memory": "64MiB"}})),
        (json!({"nics": {"net0": {"model": "e1000"}}}), json!({"nics": {"net0": {"model": null}}})),
        (json!({"cloud_init": {"user": "ops"}}), json!({"cloud_init": null})),
    ];
    for (there, back) in there_and_back {
        let forecast = guest.run(json!({"action": "update", "spec": there, "dry_run": true})).await.success();
        assert!(forecast.reboot_required && guest.update(there.clone()).await.reboot_required, "{there}");
        assert!(!guest.update(back.clone()).await.reboot_required, "{back}");
    }
    assert_eq!((guest.boots(), guest.volumes()), (1, vec!["boot".into()]));

    guest.update(json!({"cpu": {"model": "host-model"}})).await;
    let restart =
        async |spec| guest.run(json!({"action": "update", "spec": spec, "disruption": "restart"})).await;
    let unrelated = restart(json!({"labels": {"a": "b"}})).await.success();
    assert!(unrelated.reboot_required && !unrelated.disruptive);
    let related = restart(json!({"cpu": {"model": "host-model"}})).await.success();
    assert!(!related.reboot_required && related.disruptive);
}

#[tokio::test]
async fn devices_and_labels_reach_a_running_guest() {
    let Some(guest) = Guest::running("hot").await else { return };
    let spec = json!({
        "disks": {"vdb": {"size": "1MiB"}}, "nics": {"net0": {"network": "user"}},
        "labels": {"team": "web"}, "description": "Hot",
    });
    let outcome =
        guest.run(json!({"action": "update", "spec": spec, "disruption": "restart"})).await.success();
    assert!(!outcome.reboot_required && !outcome.disruptive && outcome.warnings.is_empty(), "{outcome:?}");
    let live = guest.virsh("dumpxml VM").await;
    for expected in ["dev='vdb'", "<interface type='user'>", "value=\"web\"", ">Hot<"] {
        assert!(live.contains(expected), "{expected} is not in {live}");
    }
}

#[tokio::test]
async fn a_device_that_cannot_be_plugged_in_is_staged_or_with_permission_restarts_the_guest() {
    let Some(guest) = Guest::running("cold").await else { return };
    let staged = guest.update(json!({"disks": {"sda": {"size": "1MiB"}}})).await;
    assert!(staged.reboot_required && staged.warnings[0].contains("next restart"), "{staged:?}");

    let fields =
        json!({"action": "update", "spec": {"disks": {"sdb": {"size": "1MiB"}}}, "disruption": "restart"});
    let restarted = guest.run(fields).await.success();
    assert!(restarted.disruptive && !restarted.reboot_required, "{restarted:?}");
    assert!(guest.virsh("domblklist VM").await.contains("sdb"));
}

#[tokio::test]
async fn removing_a_nic_does_not_rename_the_others() {
    let Some(guest) = Guest::absent("nics").await else { return };
    guest.virsh(&guest.definition("", &"<interface type='user'/>".repeat(2))).await;
    let second = guest.state().await["nics"]["net1"].clone();
    assert!(guest.update(json!({"nics": {"net0": null}})).await.changed);
    let again = guest.update(json!({"nics": {"net0": null}})).await;
    assert!(!again.changed);
    assert_eq!(again.state.unwrap()["nics"], json!({"net1": second}));
}

#[tokio::test]
async fn a_seed_keeps_the_secrets_that_a_later_job_leaves_out_and_shows_them_nowhere() {
    let Some(guest) = Guest::stopped("seeded").await else { return };
    let first = json!({"cloud_init": {"user": "ops", "password": "correct horse"}});
    let made = guest.update(first.clone()).await;
    assert!(!guest.update(first).await.changed);
    let changed = guest.update(json!({"cloud_init": {"ssh_keys": ["ssh-ed25519 AAAA ops"]}})).await;

    let [_boot, seed] = <[String; 2]>::try_from(guest.volumes()).expect("the old seed is gone");
    let seed = String::from_utf8_lossy(&std::fs::read(guest.folder().join(seed)).unwrap()).into_owned();
    assert!(seed.contains("\"password\": \"correct horse\"") && seed.contains("ssh-ed25519 AAAA ops"));
    let shown = format!("{made:?} {changed:?} {}", guest.virsh("dumpxml VM --security-info").await);
    assert!(!shown.contains("correct horse"));
    assert!(guest.update(json!({"cloud_init": {"password": "another"}})).await.changed);
}

#[tokio::test]
async fn what_libvirt_would_take_and_then_fail_on_is_refused_before_any_write() {
    let Some(guest) = Guest::stopped("refusing").await else { return };
    guest.virsh("vol-resize boot 8M VM").await;
    let nic = |field: &str, value: Value| json!({"nics": {"net0": {"network": "user", field: value}}});
    let refusals = [
        (json!({"cpu": {"model": "Nehalam"}}), "did you mean `Nehalem`"),
        (json!({"cpu": {"model": "host"}}), "does not offer host-passthrough"),
        (
            json!({"cpu": {"cores": 4096, "sockets": 4096, "threads": 4096}}),
            "spec.cpu: this machine type takes",
        ),
        (json!({"libvirt": {"online_cpus": 3}}), "more than the 2 processors"),
        (json!({"memory": "128MiB"}), "above the ceiling of 64MiB"),
        (json!({"memory": "33000KiB"}), "whole number of MiB"),
        (json!({"disks": {"vda": {"size": "1MiB"}}}), "has 8MiB, and cannot shrink"),
        (json!({"disks": {"vda": {"storage": "default"}}}), "does not move a disk"),
        (json!({"disks": {"scsi0": {"size": "1MiB"}}}), "a slot such as"),
        (json!({"disks": {"vdb": {"size": "1MiB", "storage": "nowhere"}}}), "no pool `nowhere`"),
        (json!({"disks": {"vdb": {"image": "default//boot"}}}), "is not an image"),
        (json!({"image": IMAGE}), "`rebuild` replaces it"),
        (nic("model", json!("vrtio")), "expected one of virtio"),
        (nic("vlan", json!(7)), "Open vSwitch"),
        (nic("network", json!("br0")), "`bridge:NAME`"),
        (json!({"cloud_init": {"addresses": {"net9": {"ip": "dhcp"}}}}), "no NIC of this name"),
        (json!({"description": "a\u{0}b"}), "control character"),
        (json!({"labels": {"big": "x".repeat(70_000)}}), "more than 64 KiB"),
    ];
    for (spec, expected) in refusals {
        let failure = guest.refusal(spec).await;
        assert!(failure.message.contains(expected), "`{expected}` is not in: {failure}");
    }
}

#[tokio::test]
async fn memory_that_libvirt_works_out_from_numa_cells_is_refused_and_not_ignored() {
    let Some(guest) = Guest::absent("cells").await else { return };
    guest
        .virsh(&guest.definition("<cpu><numa><cell id='0' cpus='0-1' memory='65536'/></numa></cpu>", ""))
        .await;
    assert_eq!(guest.refusal(json!({"libvirt": {"max_memory": "128MiB"}})).await.code, Code::Unsupported);
}

#[tokio::test]
async fn a_disk_that_was_put_in_a_pool_by_hand_is_in_that_pool_and_limits_are_heeded() {
    let Some(guest) = Guest::absent("handmade").await else { return };
    let path = guest.folder().join("data");
    let disk = format!("<disk type='file'><source file='{}'/><target dev='vdb'/></disk>", path.display());
    guest.virsh(&guest.definition("<memtune><hard_limit unit='MiB'>48</hard_limit></memtune>", &disk)).await;
    std::fs::write(&path, [0; 7 << 10]).unwrap();
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    let state = guest.update(json!({"disks": {"vdb": {"size": "1MiB"}}})).await.state.unwrap();
    assert_eq!(state["disks"]["vdb"], json!({"size": "1MiB", "storage": "handmade"}));

    assert!(guest.refusal(json!({"memory": "56MiB"})).await.message.contains("<hard_limit> of 48MiB"));
    let snapshot = json!({"action": "snapshot", "params": {"snapshot": "a"}, "dry_run": true});
    assert!(guest.run(snapshot).await.failure().message.contains("`vdb` is raw"));
}

#[tokio::test]
async fn a_change_waits_for_a_backup_and_uses_no_attempt() {
    let Some(guest) = Guest::stopped("backed-up").await else { return };
    let folder = guest.daemon.dir.display();
    let backup = guest.daemon.file(&format!(
        "<domainbackup mode='pull'><server transport='unix' socket='{folder}/run/backup'/>
           <disks><disk name='vda' type='file'><scratch file='{folder}/scratch'/></disk></disks></domainbackup>"
    ));
    guest.virsh(&format!("start VM --paused; backup-begin VM {backup}")).await;
    let job = job(json!({"vm": "backed-up", "action": "update", "spec": {"labels": {"a": "b"}}}));
    let (driver, journal) = (guest.driver(), MemoryJournal::default());
    let next = vmjobs_engine::run(&driver, &job, None, &journal, POLICY).await;
    assert!(matches!(&next, Next::Wait { reason, .. } if reason.ends_with("backup")), "{next:?}");
    assert!(guest.state().await.get("labels").is_none());

    guest.virsh("domjobabort VM").await;
    let finished = resume(&driver, &job, &journal).await;
    assert_eq!((finished.attempts, finished.success().steps), (1, vec!["set labels".into()]));
}
