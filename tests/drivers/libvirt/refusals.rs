//! What libvirt would take and then fail on, or quietly make simpler, is refused before any write.

use serde_json::{Value, json};

use super::guest::{Guest, IMAGE};

/// Checks that the job fails with these words, and leaves the domain and the pool as they were.
async fn assert_refused(guest: &Guest<'_>, fields: Value, words: &str) {
    let (volumes, finished) = (guest.volumes(), guest.run(fields.clone()).await);
    assert!(
        !finished.outcome.changed && finished.outcome.steps.is_empty(),
        "{fields}: {:?}",
        finished.outcome
    );
    let failure = finished.failure();
    assert!(failure.message.contains(words), "`{words}` is not in: {failure}");
    assert_eq!(guest.volumes(), volumes);
}

fn clone_of(guest: &Guest<'_>) -> Value {
    json!({"vm": format!("{}-copy", guest.name), "action": "clone", "params": {"from": guest.name}})
}

fn update(spec: Value) -> Value {
    json!({"action": "update", "spec": spec})
}

#[tokio::test]
async fn an_encrypted_disk_is_never_replaced_or_copied_by_a_plain_one() {
    let Some(guest) = Guest::absent("secretive").await else { return };
    let disk = format!(
        "<disk type='file'><source file='{}/locked'/><target dev='vdb'/><boot order='1'/><encryption format='luks'>
           <secret type='passphrase' uuid='00000000-0000-4000-8000-000000000001'/></encryption></disk>",
        guest.folder().display()
    );
    guest.virsh(&format!("vol-create-as VM locked 1M; {}", guest.definition("", &disk))).await;
    let rebuild = json!({"action": "rebuild", "spec": {"image": IMAGE}});
    for fields in [rebuild, clone_of(&guest), update(json!({"disks": {"vdb": {"size": "2MiB"}}}))] {
        assert_refused(&guest, fields, "encrypted").await;
    }
}

#[tokio::test]
async fn a_vm_gets_only_what_its_host_has() {
    let Some(guest) = Guest::absent("greedy").await else { return };
    guest.virsh(&format!("pool-define-as dormant dir --target {}-dormant", guest.folder().display())).await;
    for (spec, words) in [
        (json!({"memory": "1024TiB"}), "spec.memory: localhost has only"),
        (json!({"nics": {"net0": {"network": "bridge:vmjobs-none"}}}), "has no bridge `vmjobs-none`"),
        (
            json!({"disks": {"vda": {"size": "1MiB", "storage": "dormant"}}}),
            "no pool `dormant` that is active",
        ),
    ] {
        assert_refused(&guest, json!({"action": "create", "spec": spec}), words).await;
    }
    assert_eq!(guest.power().await, None);
}

#[tokio::test]
async fn a_clone_that_could_not_run_beside_its_source_is_not_made() {
    let Some(guest) = Guest::stopped("possessive").await else { return };
    for (device, words) in [
        (
            "<interface type='bridge'><source bridge='vmjobs-none'/></interface>",
            "has no bridge `vmjobs-none`",
        ),
        (
            "<hostdev type='usb'><source><vendor id='0x1234'/><product id='0x5678'/></source></hostdev>",
            "a <hostdev type='usb'>, which two guests cannot share",
        ),
    ] {
        let xml = guest.virsh("dumpxml VM").await.replace("</devices>", &format!("{device}</devices>"));
        let xml = xml.replace("index='0' model='none'", "index='0'");
        guest.virsh(&format!("define {}", guest.daemon.file(&xml))).await;
        assert_refused(&guest, clone_of(&guest), words).await;
    }
}

#[tokio::test]
async fn a_trunk_is_shown_as_one_and_keeps_its_tags() {
    let Some(guest) = Guest::absent("trunked").await else { return };
    let nic = "<interface type='bridge'><source bridge='ovs0'/><virtualport type='openvswitch'/>
               <vlan trunk='yes'><tag id='10'/><tag id='20'/></vlan></interface>";
    guest.virsh(&guest.definition("", nic)).await;
    let set = |nic: Value| json!({"nics": {"net0": nic}});
    let changed = guest.update(set(json!({"model": "e1000"}))).await;
    assert_eq!(changed.resource.unwrap().details["trunks"], json!({"net0": [10, 20]}));
    assert!(changed.state.unwrap()["nics"]["net0"].get("vlan").is_none());

    assert_refused(&guest, update(set(json!({"vlan": 10}))), "is a trunk").await;
    assert_refused(&guest, update(set(json!({"network": "user"}))), "Open vSwitch").await;
}

/// Whether libvirt takes it depends on its version.
#[tokio::test]
async fn the_dry_run_of_a_stopped_uefi_vms_snapshot_ends_as_libvirt_would_have_it() {
    let Some(guest) = Guest::stopped("firm").await else { return };
    let folder = guest.folder().display().to_string();
    let firmware = format!(
        "<loader readonly='yes' type='pflash'>{folder}/code</loader><nvram>{folder}/vars</nvram></os>"
    );
    let domain = guest.daemon.file(&guest.virsh("dumpxml VM").await.replace("</os>", &firmware));
    guest.virsh(&format!("vol-create-as VM code 128K; vol-create-as VM vars 128K; define {domain}")).await;

    let foretold =
        guest.run(json!({"action": "snapshot", "params": {"snapshot": "a"}, "dry_run": true})).await;
    let taken = guest.daemon.try_virsh("snapshot-create-as firm a").await;
    assert_eq!(foretold.outcome.error.is_none(), taken.is_ok(), "{:?}, {taken:?}", foretold.outcome.error);
}
