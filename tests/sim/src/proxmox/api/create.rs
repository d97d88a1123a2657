//! Creating a VM.

use serde_json::Value;

use super::{Call, VM_ID, changes, power};
use crate::proxmox::{
    Release,
    error::{ApiError, Result},
    model::{
        cluster::{Cluster, VmRef},
        config::{Section, drives, print_boot_order},
        keys,
        property::Kind,
    },
};

const CONTROLS: [(&str, Kind); 7] = [
    ("vmid", VM_ID),
    ("start", Kind::Flag),
    ("pool", Kind::ANY),
    ("storage", Kind::ANY),
    ("ha-managed", Kind::Flag),
    ("bwlimit", Kind::COUNT),
    ("import-working-storage", Kind::ANY),
];

pub fn create(call: &mut Call, node: &str) -> Result<Value> {
    let values = changes::requested(call, &CONTROLS)?;
    let at = VmRef::new(node, call.params.required("vmid")?);
    let failed = move |error: ApiError| match error.is_kill() {
        true => error,
        false => error.prefixed(format_args!("unable to create VM {} - ", at.id)),
    };
    call.sim.cluster().check_quorum()?;
    call.sim.cluster().check_pool(call.params.get("pool"))?;
    let outside_pool = call.caller.clone();
    call.caller.admit_to_pool(at.id, call.params.get("pool"));
    if call.caller.require_on_vm(at.id, &["VM.Allocate"]).is_err() {
        return Err(ApiError::new(403, "Permission check failed"));
    }
    changes::authorise_all(call, at.id, &values)?;
    {
        let mut cluster = call.sim.cluster();
        cluster.check_unused(at.id).map_err(failed)?;
        cluster.insert(&at, "lock: create\n");
    }
    let params = call.params.clone();
    call.fork("qmcreate", &at, |task| async move {
        let at = &task.vm;
        let name = values.get("name").cloned().unwrap_or_else(|| format!("VM {}", at.id));
        let build = async {
            let _lock = task.lock_file().await?;
            let tags = values.get("tags").map(String::as_str);
            changes::authorise_tags(&task.sim.cluster(), &outside_pool, at.id, None, tags)?;
            let effect = task.sim.controls.effects.open(at.id, &name, "create", changes::detail(&values));
            task.perform(effect, |cluster| {
                write_config(cluster, at, values)?;
                let vm = cluster.vm_mut(at)?;
                (vm.pool, vm.ha_managed) = (params.get("pool").map(String::from), params.flag("ha-managed"));
                Ok(())
            })
            .await
        };
        task.clean_up_after(build.await, |cluster| {
            cluster.remove(at.id);
            Ok(())
        })
        .map_err(failed)?;
        if params.flag("start") {
            power::fork_start(&task.sim, at, &task.user);
        }
        Ok(())
    })
}

fn write_config(cluster: &mut Cluster, at: &VmRef, mut values: Section) -> Result {
    let meta =
        (cluster.release >= Release::V7).then(|| format!("creation-qemu=10.1.2,ctime={}", cluster.now()));
    cluster.check_imports(&at.node, &values)?;
    let mut vm = cluster.edit(at)?;
    for (key, value) in values.iter_mut().filter(|(key, _)| keys::is_drive(key)) {
        *value = vm.realise_drive(key, value)?;
    }
    let boot = default_boot_order(&values);
    values.entry("boot".into()).or_insert(boot);
    values.entry("smbios1".into()).or_insert_with(|| format!("uuid={}", vm.dice.uuid()));
    values.entry("vmgenid".into()).or_insert_with(|| vm.dice.uuid());
    values.extend(meta.map(|meta| ("meta".to_owned(), meta)));
    vm.config.current = values;
    Ok(())
}

/// The first disk, the first CD drive and the first NIC.
fn default_boot_order(values: &Section) -> String {
    let first = |cdrom: bool| {
        let bootable = drives(values)
            .filter(|(slot, drive)| drive.is_cdrom() == cdrom && !matches!(*slot, "efidisk0" | "tpmstate0"));
        bootable.map(|(slot, _)| slot.to_owned()).next()
    };
    let nic = values.keys().find(|key| keys::family(key) == "net").cloned();
    print_boot_order(&[first(false), first(true), nic].into_iter().flatten().collect::<Vec<_>>())
}
