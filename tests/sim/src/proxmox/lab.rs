//! What a new cluster holds.

use super::{
    Options, Power, StorageKind,
    model::{
        access::PRIVILEGES,
        cluster::{Cluster, Container, Node, VmRef},
        property::GIB,
    },
};

/// An API token with every privilege, as a target's `token` setting spells it.
pub const TOKEN: &str = "jobs@pve!worker=00000000-0000-4000-8000-000000000001";
/// A token of `root@pam`, which is not root.
pub const ROOT_TOKEN: &str = "root@pam!t=00000000-0000-4000-8000-000000000002";
/// A user with every privilege. `root@pam` can log in too.
pub const USER: &str = "jobs@pve";
/// The password of [`USER`] and of `root@pam`.
pub const PASSWORD: &str = "simulated-password";
/// The id of the template `tpl-debian`.
pub const TEMPLATE_ID: u32 = 9000;
/// A 3 GiB disk image on every node, for `import-from`.
pub const CLOUD_IMAGE: &str = "local:import/debian-13.qcow2";

const CONTAINER_ID: u32 = 8000;

pub(super) fn build(options: &Options) -> Cluster {
    let mut cluster = Cluster::new(options.release);
    for (id, secret) in [TOKEN, ROOT_TOKEN].iter().filter_map(|token| token.split_once('=')) {
        cluster.access.add(id, secret, PRIVILEGES);
    }
    cluster.access.add(USER, PASSWORD, PRIVILEGES);
    cluster.access.add("root@pam", PASSWORD, PRIVILEGES);

    cluster.storages.add("ceph", StorageKind::Rbd);
    cluster.storages.add("local-lvm", StorageKind::LvmThin);
    cluster.storages.add("local", StorageKind::Directory);
    let memory = 256.max(4 * u64::from(options.vms / options.nodes)) * GIB;
    for node in (1..=options.nodes).map(|number| format!("pve{number}")) {
        cluster.storages.adopt(&node, CLOUD_IMAGE, 3 * GIB);
        cluster.nodes.insert(node, Node::new(memory));
    }

    if !options.empty {
        cluster.pools.insert("team".into(), None);
        let text = typical_config(&mut cluster, TEMPLATE_ID, "tpl-debian", "base") + "template: 1\n";
        cluster.seed(&VmRef::new("pve1", TEMPLATE_ID), &text);
        cluster.containers.insert(CONTAINER_ID, Container { node: "pve1".into(), name: "dns-1".into() });
        let ids = (101..).filter(|id| ![TEMPLATE_ID, CONTAINER_ID].contains(id));
        for (index, id) in (0..options.vms).zip(ids) {
            let at = VmRef::new(&format!("pve{}", index % options.nodes + 1), id);
            add_typical_vm(&mut cluster, &at, &format!("web-{}", index + 1));
        }
    }
    cluster.send_statistics();
    cluster
}

pub(super) fn add_typical_vm(cluster: &mut Cluster, at: &VmRef, name: &str) {
    let text = typical_config(cluster, at.id, name, "vm");
    cluster.seed(at, &text);
    cluster.force_power(at, Power::Running);
}

fn typical_config(cluster: &mut Cluster, id: u32, name: &str, disk_prefix: &str) -> String {
    let dice = &mut cluster.dice;
    format!(
        "agent: 1\n\
         boot: order=scsi0\n\
         cores: 2\n\
         cpu: x86-64-v2-AES\n\
         ide2: ceph:vm-{id}-cloudinit,media=cdrom\n\
         ipconfig0: ip=dhcp\n\
         memory: 2048\n\
         name: {name}\n\
         net0: virtio={mac},bridge=vmbr0\n\
         ostype: l26\n\
         scsi0: ceph:{disk_prefix}-{id}-disk-0,size=10G\n\
         scsihw: virtio-scsi-single\n\
         smbios1: uuid={uuid}\n\
         vmgenid: {generation}\n",
        mac = dice.mac(),
        uuid = dice.uuid(),
        generation = dice.uuid(),
    )
}
