//! What Proxmox would refuse halfway, or store and then fail to start, is refused first. A clone is then never made.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, Release, TEMPLATE_ID},
};

use super::lab::{ACCOUNT, Lab, SSH_KEY, WEB, clone_as, on_web, update};

const CELLS: &[(&str, &str)] =
    &[("numa", "1"), ("numa0", "cpus=0,memory=1024"), ("numa1", "cpus=1,memory=1024")];

fn own(settings: Value) -> Value {
    json!({"proxmox": settings})
}

#[tokio::test]
async fn a_spec_is_checked_against_the_node_and_against_what_the_vm_or_its_source_has() {
    let other_type = SSH_KEY.replace("ssh-ed25519", "ssh-rsa");
    type Config = &'static [(&'static str, &'static str)];
    let cases: [(Config, Value, &str); 15] = [
        (&[], json!({"memory": "4TiB"}), "spec.memory: the VM would have 4TiB"),
        (&[], json!({"cpu": {"model": "Nope"}}), "spec.cpu.model"),
        (&[], json!({"cpu": {"model": "custom-nope"}}), "spec.cpu.model"),
        (&[], own(json!({"cpu": {"flags": ["+aes", "+avx2"]}})), "flags: Proxmox does not let a VM set avx2"),
        (&[], json!({"cloud_init": {"ssh_keys": [&SSH_KEY[..44]]}}), "ssh_keys.0"),
        (&[], json!({"cloud_init": {"ssh_keys": [other_type]}}), "ssh_keys.0"),
        (&[("balloon", "2048")], json!({"memory": "1GiB"}), "minimum of 2048MiB"),
        (&[("bios", "ovmf")], json!({"cpu": {"model": "kvm32"}}), "64-bit"),
        (CELLS, json!({"memory": "4GiB"}), "spec.memory: the VM's NUMA cells have 2048MiB"),
        (CELLS, json!({"cpu": {"cores": 1}}), "spec.cpu.cores: the VM's NUMA cells have 2 processors"),
        (CELLS, own(json!({"hotplug": ["memory"]})), "NUMA cells of its own"),
        (&[("numa", "1")], json!({"cpu": {"sockets": 3}}), "divide among 3 sockets"),
        (&[("numa", "1"), ("hugepages", "1024")], json!({"memory": "2560MiB"}), "huge pages"),
        (&[("numa", "1"), ("hugepages", "2")], own(json!({"cpu": {"numa": false}})), "huge pages"),
        (&[("numa", "1"), ("virtiofs0", "share")], own(json!({"hotplug": ["memory"]})), "virtiofs"),
    ];
    let lab = Lab::new().await;
    for (held, spec, words) in cases {
        let code = if spec["memory"] == "4TiB" { Code::NoCapacity } else { Code::InvalidSpec };
        let hold = |is_held: bool| {
            for (id, (key, value)) in
                [WEB, TEMPLATE_ID].into_iter().flat_map(|id| held.iter().map(move |it| (id, it)))
            {
                lab.sim.set_config(id, key, is_held.then_some(value));
            }
        };
        hold(true);
        lab.foresees(update(spec.clone()), code, words).await;
        lab.foresees(clone_as("new", spec), code, words).await;
        hold(false);
    }
}

#[tokio::test]
async fn what_fits_the_cells_is_applied_and_an_old_misfit_stops_no_other_change() {
    let lab = Lab::new().await;
    CELLS.iter().for_each(|(key, value)| lab.sim.set_config(WEB, key, Some(value)));
    lab.sim.set_config(WEB, "memory", Some("4096"));
    lab.ok(update(json!({"cpu": {"cores": 4}, "description": "ours"}))).await;
    lab.ok(update(json!({"memory": "2GiB"}))).await;
    assert!(CELLS.iter().all(|(key, value)| lab.web().get(key) == Some(value)));
}

#[tokio::test]
async fn processors_that_the_node_lacks_cannot_be_pinned() {
    let mut lab = Lab::new().await;
    lab.log_in_as("root@pam");
    lab.foresees(update(own(json!({"cpu": {"affinity": "64-70"}}))), Code::InvalidSpec, "0 to 63").await;
}

#[tokio::test]
async fn a_listing_that_a_release_lacks_refuses_nothing() {
    let lab = Lab::with(|options| options.release = Release::V8).await;
    lab.ok(update(own(json!({"cpu": {"flags": ["+aes"]}})))).await;
}

#[tokio::test]
async fn an_unknown_pool_is_named() {
    let lab = Lab::new().await;
    let spec = own(json!({"pool": "taem"}));
    for job in [clone_as("new", spec.clone()), json!({"vm": "new", "action": "create", "spec": spec})] {
        lab.foresees(job, Code::NotFound, "spec.proxmox.pool").await;
    }
}

#[tokio::test]
async fn a_privilege_that_only_a_later_step_needs_is_missed_before_the_first() {
    for (privilege, mut spec) in [
        ("VM.Config.CPU", json!({"cpu": {"cores": 4}})),
        ("VM.Config.Memory", json!({"memory": "4GiB"})),
        ("VM.Config.Options", json!({"labels": {"a": "b"}})),
        ("VM.Config.Disk", json!({"disks": {"scsi0": {"size": "20GiB"}}})),
        ("VM.PowerMgmt", json!({"power": "running"})),
    ] {
        let lab = Lab::new().await;
        lab.sim.revoke(ACCOUNT, privilege);
        lab.foresees(clone_as("new", spec.clone()), Code::PermissionDenied, privilege).await;
        spec["image"] = CLOUD_IMAGE.into();
        lab.foresees(on_web("rebuild", json!({"spec": spec})), Code::PermissionDenied, privilege).await;
    }
}

#[tokio::test]
async fn a_key_that_only_proxmox_refuses_is_blamed_on_its_field() {
    let lab = Lab::new().await;
    lab.sim.controls.faults.add(Rule::new(Fault::error(500, "SSH public key validation error")).writes());
    let failure = lab.run(update(json!({"cloud_init": {"ssh_keys": [SSH_KEY]}}))).await.failure();
    assert!(
        failure.code == Code::InvalidSpec && failure.message.starts_with("spec.cloud_init.ssh_keys"),
        "{failure:?}"
    );
}

#[tokio::test]
async fn an_image_that_cannot_be_imported_is_refused_at_the_first_attempt() {
    let lab = Lab::new().await;
    lab.sim.set_volume("pve1", "local:iso/cloud.img", Some(1 << 30));
    for (disk, code, words) in [
        (json!({"image": "local:iso/cloud.img"}), Code::InvalidSpec, "filed as `iso`"),
        (json!({"image": "nope:import/a.qcow2"}), Code::NotFound, "storage 'nope' does not exist"),
        (json!({"image": CLOUD_IMAGE, "size": "1GiB"}), Code::InvalidSpec, "cannot shrink"),
    ] {
        let job = update(json!({"disks": {"scsi1": disk}}));
        lab.foresees(job.clone(), code, words).await;
        assert_eq!(lab.run(job).await.attempts, 1);
    }
}

#[tokio::test]
async fn what_would_be_ignored_or_cannot_be_done_to_a_hosts_disk_is_refused() {
    let lab = Lab::new().await;
    let timed = json!({"params": {"timeout": "5m"}});
    lab.foresees(on_web("start", timed.clone()), Code::InvalidSpec, "params.timeout").await;
    lab.foresees(on_web("migrate", timed), Code::Unsupported, "params.timeout").await;
    lab.sim.set_config(WEB, "scsi1", Some("/dev/sdb,size=10G"));
    lab.foresees(update(json!({"disks": {"scsi1": {"size": "20GiB"}}})), Code::Unsupported, "/dev/sdb").await;
}
