//! Cloning a VM or a template. The new id is claimed only inside the task, which is listed under the source's id.

use serde_json::{Value, json};

use super::{Call, VM_ID, changes};
use crate::proxmox::{
    Release,
    error::{ApiError, Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config::{self, Section},
        devices::{Drive, Nic},
        disks::CLOUD_INIT_BYTES,
        formats,
        keys::family,
        property::{self, Kind},
        storage::Purpose,
    },
    params::Params,
    task::Task,
};

const PLACEHOLDER: &str = "# qmclone temporary file\nlock: clone\n";

pub fn clone(call: &Call, source: &VmRef) -> Result<Value> {
    call.params.allow_with(|name| match name {
        "newid" => Some(VM_ID),
        "name" => Some(Kind::Format(formats::dns_name)),
        "description" | "pool" | "storage" | "target" => Some(Kind::ANY),
        "snapname" => Some(Kind::Format(formats::snapshot_name)),
        "format" => Some(Kind::OneOf(&["raw", "qcow2", "vmdk"])),
        "full" => Some(Kind::Flag),
        "bwlimit" => Some(Kind::COUNT),
        _ => None,
    })?;
    let new = VmRef::new(&source.node, call.params.required("newid")?);
    let mut caller = call.caller.clone();
    caller.admit_to_pool(new.id, call.params.get("pool"));
    caller.require_on_vm(new.id, &["VM.Allocate"])?;
    let order = Order { source: source.clone(), new, params: call.params.clone() };
    let original = order.check(&call.sim.cluster())?;
    for (_, drive) in config::volumes(&original.values) {
        call.caller.require_space(call.params.get("storage").or(drive.storage()).unwrap_or_default())?;
    }
    changes::authorise_bridges(call, &original.values)?;
    call.fork("qmclone", source, |task| async move { order.carry_out(&task, original.running).await })
}

struct Order {
    source: VmRef,
    /// The clone is built on the source's node, and moves at the end.
    new: VmRef,
    params: Params,
}

/// What is being copied.
struct Original {
    values: Section,
    full: bool,
    running: bool,
}

impl Order {
    fn target(&self) -> &str {
        self.params.get("target").unwrap_or(&self.source.node)
    }

    fn check(&self, cluster: &Cluster) -> Result<Original> {
        cluster.check_quorum()?;
        cluster.check_pool(self.params.get("pool"))?;
        cluster.node(self.target())?;
        let vm = cluster.vm_process(&self.source)?;
        vm.config.check_lock()?;
        let mut values = match self.params.get("snapname") {
            None => vm.config.current.clone(),
            Some(name) if vm.config.snapshots.contains_key(name) => vm.config.snapshots[name].clone(),
            Some(name) => die!("snapshot '{name}' does not exist"),
        };
        values.retain(|key, _| {
            !matches!(family(key), "unused" | "template" | "parent" | "snaptime" | "vmstate" | "snapstate")
        });
        let full = self.params.get("full").map_or(!vm.is_template(), |full| full == "1");
        if let Some(name) =
            ["storage", "format"].into_iter().find(|name| !full && self.params.get(name).is_some())
        {
            die!("parameter '{name}' not allowed for linked clones");
        }
        if let Some(storage) = self.params.get("storage") {
            cluster.storages.kind(storage)?;
        }
        if self.target() != self.source.node {
            if let Some(storage) =
                self.params.get("storage").filter(|storage| !cluster.storages.is_shared(storage))
            {
                die!("can't clone to non-shared storage '{storage}'");
            }
            let mut drives = config::drives(&values).filter(|(_, drive)| drive.storage().is_some());
            if drives.any(|(_, drive)| !cluster.storages.is_shared(&drive.file)) {
                die!("can't clone VM to node '{}' (VM uses local storage)", self.target());
            }
        }
        if full
            && vm.is_running()
            && self.params.get("snapname").is_none()
            && values.contains_key("tpmstate0")
        {
            die!("cannot clone TPM state while VM is running");
        }
        // This early check sees only the source's node.
        if cluster.vm(&self.new).is_ok() {
            die!("unable to create VM {}: config file already exists", self.new.id);
        }
        Ok(Original { values, full, running: vm.is_running() })
    }

    async fn carry_out(&self, task: &Task, source_runs: bool) -> Result {
        let (sim, patience) = (&task.sim, task.sim.options.lock_timeout / 10);
        let _new_lock = sim.lock_file(self.new.id, patience).await?;
        let _source_lock = match source_runs {
            true => (Some(sim.lock_file(self.source.id, patience).await?), None),
            false => (None, Some(sim.share_file(self.source.id, patience).await?)),
        };
        let original = self.claim(&mut sim.cluster())?;
        if sim.options.release >= Release::V9 {
            task.log(format_args!("creating a clone of VM {} with ID {}", self.source.id, self.new.id));
        }
        for (slot, drive) in config::volumes(&original.values) {
            let sort = if original.full || drive.is_cloud_init() { "full" } else { "linked" };
            task.log(format_args!("create {sort} clone of drive {slot} ({})", drive.file));
        }

        let inherited = original.values.get("name").cloned().unwrap_or_else(|| self.source.id.to_string());
        let name = self.params.get("name").map_or(format!("Copy-of-VM-{inherited}"), String::from);
        let detail = json!({"source": self.source.id, "node": self.target(), "full": original.full});
        let effect = sim.controls.effects.open(self.new.id, &name, "clone", detail);
        let built = self.build(task, original, name).await;
        let copied = sim.commit(effect, |cluster| {
            built?;
            let mut vm = cluster.edit(&self.new)?;
            vm.config.unset("lock");
            vm.node = self.target().to_owned();
            Ok(())
        });
        task.clean_up_after(copied, |cluster| {
            cluster.remove(self.new.id);
            Ok(())
        })
        .map_err(|error| if error.is_kill() { error } else { error.prefixed("clone failed: ") })
    }

    /// The clone gets its name while still locked, and loses its lock before it leaves the source's node.
    async fn build(&self, task: &Task, original: Original, name: String) -> Result {
        task.work().await?;
        self.copy(&mut task.sim.cluster(), original, name)?;
        task.checkpoint("qmclone:named").await?;
        if self.target() != self.source.node {
            task.sim.cluster().edit(&self.new)?.config.unset("lock");
            task.checkpoint("qmclone:unlocked").await?;
        }
        Ok(())
    }

    fn claim(&self, cluster: &mut Cluster) -> Result<Original> {
        let original = self.check(cluster)?;
        let is_linkable = |drive: &Drive| drive.is_cloud_init() || drive.file.contains("base-");
        let volumes = config::volumes(&original.values);
        if let Some((slot, drive)) = volumes.iter().find(|(_, drive)| !original.full && !is_linkable(drive)) {
            die!("Linked clone feature is not supported for '{}' ({slot})", drive.file);
        }
        if cluster.is_taken(self.new.id) {
            let VmRef { node, id } = &self.new;
            return Err(ApiError::failure(format_args!(
                "close (rename) atomic file '/etc/pve/nodes/{node}/qemu-server/{id}.conf' failed: File exists"
            )));
        }
        cluster.insert(&self.new, PLACEHOLDER);
        Ok(original)
    }

    fn copy(
        &self,
        cluster: &mut Cluster,
        Original { mut values, full, .. }: Original,
        name: String,
    ) -> Result {
        let (guest, files, firewall) =
            cluster.vm(&self.source).map(|vm| (vm.guest.clone(), vm.files.clone(), vm.firewall.clone()))?;
        let mut vm = cluster.edit(&self.new)?;
        for (slot, mut drive) in config::volumes(&values) {
            let storage = self.params.get("storage").unwrap_or(&drive.file);
            let format;
            let (purpose, bytes) = if drive.is_cloud_init() {
                (Purpose::CloudInit, CLOUD_INIT_BYTES)
            } else {
                let volume = vm.storages.volume(&self.source.node, &drive.file)?;
                format = self.params.get("format").unwrap_or(volume.format()).to_owned();
                let copy = Purpose::Copy { format: &format };
                (if full { copy } else { Purpose::LinkedTo { base: &drive.file } }, volume.size)
            };
            drive.file = vm.allocate(storage, purpose, bytes)?;
            drive.set_size(bytes);
            values.insert(slot, drive.to_string());
        }
        for (_, nic) in values.iter_mut().filter(|(key, _)| family(key) == "net") {
            *nic = Nic { mac: Some(vm.dice.mac()), ..Nic::read(nic) }.to_string();
        }
        let mut smbios =
            values.get("smbios1").and_then(|text| property::split(text, "").ok()).unwrap_or_default();
        smbios.remove("uuid");
        values.insert("smbios1".into(), property::print(&format!("uuid={}", vm.dice.uuid()), &smbios));
        values.entry("vmgenid".into()).and_modify(|id| *id = vm.dice.uuid());
        values.insert("name".into(), name);
        values.extend(self.params.get("description").map(|text| ("description".into(), text.into())));
        vm.config.current = values;
        vm.files = files;
        vm.vm.firewall = firewall;
        (vm.vm.guest, vm.vm.pool) = (guest, self.params.get("pool").map(String::from));
        vm.config.set("lock", "clone");
        Ok(())
    }
}
