//! The portable suite on Proxmox VE, judged on the VM's configuration file and the storages.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_sim::proxmox::{self as sim, CLOUD_IMAGE, VmView};

use super::lab::{Lab, TOO_MUCH_MEMORY, WEB};
use crate::portable::{Adapter, Profile, Raw, Wire, Wish, mib, suite, take, text, wish};

suite!(vms of Lab);

const ALWAYS: &str = "\
name: web-1
cores: 4
memory: 4096
boot: order=scsi0;net0
scsihw: virtio-scsi-single
scsi0: ceph:vm-101-disk-0,discard=on,iothread=1,size=8G
net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,mtu=1400
smbios1: uuid=6f1f2a9e-51f4-4c0e-9d55-0c1f6d1f0101
tags: legacy;team+web
";

const SOMETIMES: [&str; 11] = [
    "#Ask Ann before you touch it\n",
    "scsi1: ceph:vm-101-disk-1,backup=0,cache=writeback,size=4G\n",
    "net1: e1000=BC:24:11:00:00:02,bridge=vmbr1,link_down=1,tag=30\n",
    "bios: ovmf\nmachine: q35\nefidisk0: ceph:vm-101-disk-2,efitype=4m,size=4M\n",
    "ide2: ceph:vm-101-cloudinit,media=cdrom\nipconfig0: ip=dhcp\nciuser: ann\n",
    "unused0: ceph:vm-101-disk-3\n",
    // Another VM's disk, as in a cluster of two.
    "virtio5: ceph:vm-102-disk-0,shared=1,size=10G\n",
    "cpu: host,flags=+aes,hidden=1\n",
    "balloon: 512\nstartup: order=2,up=30\nonboot: 1\n",
    "serial0: socket\nvga: serial0\nostype: l26\n",
    "hotplug: 0\n",
];

impl Adapter for Lab {
    const PROFILE: Profile = Profile {
        pools: false,
        costly: false,
        lacks: &[],
        traceless: &["reset"],
        chosen: &[".mac"],
        open_snapshots: true,
        boot_disk: "scsi0",
        data_disk: "scsi1",
        spare_disks: &["scsi4", "virtio1", "sata2"],
        disk_step_mib: 1024,
        image: CLOUD_IMAGE,
    };

    async fn arrange(rng: &mut Rng, power: Power) -> Self {
        let lab = Self::new().await;
        let extras: String = SOMETIMES.into_iter().filter(|_| rng.bool()).collect();
        lab.sim.add_vm(WEB, "pve1", &(extras + ALWAYS));
        let power = POWERS.iter().find(|(_, ours)| *ours == power).unwrap().0;
        lab.sim.set_power(WEB, power);
        lab
    }

    fn name(&self) -> String {
        "web-1".into()
    }

    fn platform(&self) -> &dyn Platform {
        &*self.driver
    }

    fn wire(&self) -> &dyn Wire {
        &self.sim.controls
    }

    async fn raw(&self, name: &str) -> Raw {
        let mut raw = Raw::default();
        for vm in self.sim.vms() {
            raw.note_thing(ThingKind::Vm, [&vm.id.to_string(), vm.get("name").unwrap_or_default()]);
            vm.snapshots.iter().for_each(|name| raw.note_thing(ThingKind::Snapshot, [name]));
        }
        // By id rather than by VM, since a volume can outlive its VM.
        let volumes: Vec<_> =
            (100..110).chain([sim::TEMPLATE_ID]).flat_map(|id| self.sim.volumes(id)).collect();
        volumes.iter().for_each(|(volume, _)| raw.note_thing(ThingKind::Disk, [volume]));
        if let Some(vm) = self.sim.vm_named(name) {
            read(&mut raw, vm, &volumes);
        }
        raw
    }

    async fn snapshot_by_hand(&self, name: &str) {
        let vm = self.web();
        let values = vm.config.iter().filter(|(key, _)| *key != "description" && !key.starts_with("unused"));
        let values: String = values.map(|(key, value)| format!("{key}: {value}\n")).collect();
        let file = format!("parent: {name}\n{}\n[{name}]\nsnaptime: 1700000000\n{values}", vm.file);
        self.sim.add_vm(WEB, &vm.node, &file);
        self.sim.set_power(WEB, vm.power);
    }

    async fn boot_disk_as_image(&self) -> Option<String> {
        let volume =
            &self.raw(&self.name()).await.facts[&format!("disks.{}.raw.volume", Self::PROFILE.boot_disk)];
        Some(text(volume).into())
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "cpu.cores", json!([2, 4, 6])),
            wish(rng, "cpu.model", json!(["host", "x86-64-v3"])),
            wish(rng, "memory", json!([mib(2048), mib(8192)])),
            wish(rng, "nics.net0.vlan", json!([10, 20, null])),
            wish(
                rng,
                "nics.net1",
                json!([{"network": "vmbr0"}, {"network": "vmbr1", "model": "virtio"}, null]),
            ),
            wish(rng, "autostart", json!([true, false])),
        ]
    }

    fn new_spec() -> Value {
        json!({
            "image": CLOUD_IMAGE, "cpu": {"cores": 2}, "memory": mib(1024), "power": "running",
            "disks": {"scsi0": {"size": mib(4096), "storage": "ceph"}}, "nics": {"net0": {"network": "vmbr0"}},
        })
    }

    fn prevent_start(&self) -> Value {
        json!({"memory": TOO_MUCH_MEMORY})
    }
}

const POWERS: [(sim::Power, Power); 3] = [
    (sim::Power::Running, Power::Running),
    (sim::Power::Stopped, Power::Stopped),
    (sim::Power::Paused, Power::Paused),
];

fn read(raw: &mut Raw, vm: VmView, volumes: &[(String, u64)]) {
    raw.exists = true;
    raw.power = POWERS.iter().find(|(theirs, _)| *theirs == vm.power).map(|(_, ours)| *ours);
    raw.node = Some(vm.node);
    raw.staged = !vm.pending.is_empty() || !vm.pending_deletes.is_empty();
    raw.snapshots = vm.snapshots.into_iter().collect();
    let mut config = vm.config;
    config.extend(vm.pending);
    config.retain(|key, _| !vm.pending_deletes.contains(key));
    raw.note("autostart", config.remove("onboot").is_some_and(|flag| flag == "1"));

    for (key, value) in config {
        let number = value.parse::<u64>().ok();
        let mut options = options(&value);
        match key.trim_end_matches(|letter: char| letter.is_ascii_digit()) {
            // Snapshots and volumes are followed as things.
            "parent" | "unused" => {}
            "cores" | "sockets" => raw.note(format!("cpu.{key}"), number),
            "memory" => raw.note("memory", number.map(mib)),
            // A rebuild's record of the disk that it kept is a comment, which Proxmox does not show.
            "description" => {
                let text = value.split("<!-- vmjobs: ").next().map(str::trim_end);
                raw.note("description", text.filter(|text| !text.is_empty()));
            }
            "cpu" => {
                let model = [take(&mut options, "/"), take(&mut options, "/cputype")];
                raw.note("cpu.model", model.into_iter().find(Value::is_string));
                raw.note("raw.cpu", options);
            }
            "tags" => value.split(';').filter(|tag| !tag.trim().is_empty()).for_each(|tag| {
                match tag.split_once('+') {
                    Some((name, value)) => raw.note(format!("labels.{name}"), value),
                    None => raw.note(format!("raw.tags.{tag}"), true),
                }
            }),
            "scsi" | "virtio" | "sata" => {
                let (volume, _claimed_size) = (take(&mut options, "/"), take(&mut options, "/size"));
                let size = volumes.iter().find(|(id, _)| volume == *id).map(|(_, bytes)| mib(bytes >> 20));
                let storage = text(&volume).split(':').next();
                options["volume"] = volume.clone();
                raw.note(format!("disks.{key}"), json!({"size": size, "storage": storage, "raw": options}));
            }
            "net" => {
                let model = value.split('=').next().unwrap();
                let [mac, network, tag] =
                    [model, "bridge", "tag"].map(|name| take(&mut options, &format!("/{name}")));
                let vlan = text(&tag).parse::<u64>().ok();
                let nic =
                    json!({"model": model, "mac": mac, "network": network, "vlan": vlan, "raw": options});
                raw.note(format!("nics.{key}"), nic);
            }
            _ => raw.note(format!("raw.{key}"), value),
        }
    }
}

/// A property string's options by name. The one without a name is under the empty name.
fn options(value: &str) -> Value {
    let pairs = value.split(',').map(|option| option.split_once('=').unwrap_or(("", option)));
    pairs.map(|(name, value)| (name.to_owned(), value.into())).collect::<Map<_, _>>().into()
}
