//! The API's routes, with the privilege that each needs.

mod access;
mod agent;
mod backups;
mod changes;
mod cleanup;
mod clone;
mod create;
mod datacenter;
mod destroy;
mod firewall;
mod listings;
mod migrate;
mod move_disk;
mod power;
mod pretend;
mod read;
mod resize;
mod snapshots;
mod storage;
mod tasks;
mod template;
mod update;

use std::sync::Arc;

use serde_json::{Value, json};

pub(super) use self::{access::log_in, pretend::pretend};
use super::{
    Release, Sim,
    error::{ApiError, Result, die},
    model::{
        access::{Caller, ROOT},
        cluster::VmRef,
        formats,
        property::Kind,
    },
    params::Params,
    task::Task,
};

const VM_ID: Kind = Kind::Format(formats::vm_id);
const AUDIT: &[&str] = &["VM.Audit"];
const POWER: &[&str] = &["VM.PowerMgmt"];
const SNAPSHOT: &[&str] = &["VM.Snapshot"];
#[rustfmt::skip]
const CONFIGURE: &[&str] = &[
    "VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network",
    "VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit",
];

/// An authenticated request.
pub(super) struct Call {
    pub sim: Arc<Sim>,
    pub caller: Caller,
    pub params: Params,
}

impl Call {
    /// Starts a task in the caller's name, and answers with its UPID.
    fn fork<F>(&self, kind: &'static str, vm: &VmRef, body: impl FnOnce(Task) -> F) -> Result<Value>
    where
        F: Future<Output = Result> + Send + 'static,
    {
        Ok(self.sim.fork(kind, vm, &self.caller.id, body).into())
    }

    /// Starts a task that only files a request. The HA manager acts on it later, as root.
    fn ask_ha(
        &self,
        kind: &'static str,
        vm: &VmRef,
        act: impl FnOnce(&Arc<Sim>, &VmRef, &str) + Send + 'static,
    ) -> Result<Value> {
        self.fork(kind, vm, |task| async move {
            task.log(format_args!("Requesting HA {} for VM {}", &kind[2..], task.vm.id));
            task.work().await?;
            let state = match kind {
                "hastart" => Some("started"),
                "hastop" => Some("request_stop"),
                _ => None,
            };
            task.sim.cluster().vms.entry(task.vm.id).and_modify(|vm| vm.ha_request = state);
            tokio::spawn(async move {
                tokio::time::sleep(task.sim.options.ha_delay).await;
                let found = task.sim.cluster().locate(task.vm.id);
                found.inspect(|vm| act(&task.sim, vm, ROOT));
                let _only_a_delay = task.checkpoint("ha:acted").await;
                task.sim.cluster().vms.entry(task.vm.id).and_modify(|vm| vm.ha_request = None);
            });
            Ok(())
        })
    }

    fn skips_lock(&self) -> Result<bool> {
        if self.params.flag("skiplock") && !self.caller.is_root() {
            return Err(ApiError::parameter("skiplock", "Only root may use this option."));
        }
        Ok(self.params.flag("skiplock"))
    }
}

/// Returns the whole body of the answer.
pub(super) async fn route(mut call: Call, method: &str, path: &[&str]) -> Result<Value> {
    if call.caller.acl.keys().any(|path| path.starts_with("/pool/")) {
        call.sim.cluster().vms.values().for_each(|vm| call.caller.admit_to_pool(vm.id, vm.pool.as_deref()));
    }
    let unknown =
        || ApiError::new(501, format_args!("Method '{method} /{}' not implemented", path.join("/")));
    if let ["nodes", node, ..] = path
        && *node != "localhost"
    {
        reach(&call.sim, node)?;
    }
    let data = match (method, path) {
        ("GET", ["version"]) => listings::version(&call),
        ("GET", ["access", "permissions"]) => access::permissions(&call),
        ("GET", ["cluster", "resources"]) => listings::resources(&call),
        ("GET", ["cluster", "nextid"]) => listings::next_id(&call),
        ("GET", ["cluster", "status"]) => listings::cluster_status(&call),
        ("GET", ["cluster", "tasks"]) => tasks::recent(&call),
        ("PUT", ["cluster", "options"]) => datacenter::set_options(&call),
        ("GET", ["pools"]) => datacenter::pools(&call),
        ("POST", ["pools"]) => datacenter::create_pool(&call),
        ("GET", ["nodes"]) => listings::nodes(&call),
        ("GET", ["nodes", _, "capabilities", "qemu", "cpu"]) => listings::cpu_models(&call),
        ("GET", ["nodes", _, "certificates", "info"]) => listings::certificates(&call),
        ("GET", ["nodes", _, "capabilities", "qemu", "cpu-flags"])
            if call.sim.options.release >= Release::V9 =>
        {
            listings::cpu_flags(&call)
        }
        ("GET", ["nodes", node, "network"]) => listings::bridges(&call, node),
        ("GET", ["nodes", node, "storage"]) => storage::list(&call, node),
        ("GET", ["nodes", node, "storage", name, "content"]) => storage::content(&call, node, name),
        ("GET", ["nodes", node, "storage", _, "content", volume]) => storage::volume(&call, node, volume),
        ("GET", ["nodes", node, "tasks"]) => return tasks::list(&call, node),
        ("GET", ["nodes", node, "tasks", upid, "log"]) => return tasks::log(&call, node, upid),
        ("GET", ["nodes", node, "tasks", upid, "status"]) => tasks::status(&call, node, upid),
        ("DELETE", ["nodes", node, "tasks", upid]) => tasks::abort(&call, node, upid),
        ("GET", ["nodes", node, "qemu"]) => read::on_node(&call, node),
        ("GET", ["cluster", "firewall", "options"]) => firewall::of_cluster(&call),
        ("POST", ["nodes", node, "vzdump"]) => backups::take(&call, node),
        ("GET", ["nodes", node, "vzdump", "extractconfig"]) => backups::configuration(&call, node),
        ("DELETE", ["nodes", node, "storage", _, "content", volume @ ..]) => {
            backups::delete(&call, node, &volume.join("/"))
        }
        ("POST", ["nodes", node, "qemu"]) if call.params.get("archive").is_some() => {
            backups::restore(&mut call, node)
        }
        ("POST", ["nodes", node, "qemu"]) => create::create(&mut call, node),
        (_, ["nodes", node, "qemu", id, rest @ ..]) => {
            VM_ID.check(id).map_err(|problem| ApiError::parameter("vmid", problem))?;
            let vm = VmRef::new(node, id.parse().map_err(|_| unknown())?);
            route_vm(&call, method, &vm, rest).await?.ok_or_else(unknown)
        }
        _ => Err(unknown()),
    }?;
    Ok(json!({"data": data}))
}

async fn route_vm(call: &Call, method: &str, vm: &VmRef, path: &[&str]) -> Result<Option<Value>> {
    let with = |privileges| call.caller.require_on_vm(vm.id, privileges).map(|()| call);
    let data = match (method, path) {
        ("GET", ["config"]) => read::config(with(AUDIT)?, vm),
        ("GET", ["pending"]) => read::pending(with(AUDIT)?, vm),
        ("GET", ["cloudinit"]) => read::cloud_init(with(AUDIT)?, vm),
        ("GET", ["cloudinit", "dump"]) => read::user_data(with(AUDIT)?, vm),
        ("GET", ["status", "current"]) => read::status(with(AUDIT)?, vm),
        ("GET", ["agent", "network-get-interfaces"]) => agent::interfaces(call, vm),
        ("GET", ["agent", "file-read"]) => agent::read_file(call, vm),
        ("POST", ["agent", "file-write"]) => agent::write_file(call, vm),
        ("POST", ["agent", "set-user-password"]) => agent::set_password(call, vm),
        ("POST", ["move_disk"]) => move_disk::move_disk(with(&["VM.Config.Disk"])?, vm),
        (_, ["firewall", rest @ ..]) => return firewall::route(call, method, vm, rest),
        ("POST", ["agent", "ping"]) => agent::ping(call, vm),
        ("PUT", ["config"]) => update::now(with(CONFIGURE)?, vm).await,
        ("POST", ["config"]) => update::as_task(with(CONFIGURE)?, vm).await,
        ("PUT", ["cloudinit"]) => update::rebuild_cloud_init(with(&["VM.Config.Cloudinit"])?, vm).await,
        ("PUT", ["resize"]) => resize::resize(with(&["VM.Config.Disk"])?, vm).await,
        ("POST", ["clone"]) => clone::clone(with(&["VM.Clone"])?, vm),
        ("POST", ["template"]) => template::convert(with(&["VM.Allocate"])?, vm),
        ("POST", ["migrate"]) => migrate::migrate(with(&["VM.Migrate"])?, vm),
        ("DELETE", []) => destroy::destroy(with(&["VM.Allocate"])?, vm),
        ("POST", ["status", "start"]) => power::start(with(POWER)?, vm),
        ("POST", ["status", "stop"]) => power::stop(with(POWER)?, vm),
        ("POST", ["status", "shutdown"]) => power::shutdown(with(POWER)?, vm),
        ("POST", ["status", "reboot"]) => power::reboot(with(POWER)?, vm),
        ("POST", ["status", "reset"]) => power::reset(with(POWER)?, vm),
        ("POST", ["status", "suspend"]) => power::suspend(with(POWER)?, vm),
        ("POST", ["status", "resume"]) => power::resume(with(POWER)?, vm),
        ("GET", ["feature"]) => snapshots::feature(with(AUDIT)?, vm),
        ("GET", ["snapshot"]) => snapshots::list(with(AUDIT)?, vm),
        ("GET", ["snapshot", name, "config"]) => {
            read::snapshot(with(&["VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"])?, vm, name)
        }
        ("POST", ["snapshot"]) => snapshots::take(with(SNAPSHOT)?, vm),
        ("DELETE", ["snapshot", name]) => snapshots::delete(with(SNAPSHOT)?, vm, name),
        ("POST", ["snapshot", name, "rollback"]) => {
            snapshots::roll_back(with(&["VM.Snapshot", "VM.Snapshot.Rollback"])?, vm, name)
        }
        _ => return Ok(None),
    };
    data.map(Some)
}

/// Fails as the proxy does when it cannot forward a call to its node.
fn reach(sim: &Sim, node: &str) -> Result {
    match sim.cluster().nodes.get(node) {
        None => die!(
            "hostname lookup '{node}' failed - failed to get address info for: {node}: Name or service not known"
        ),
        Some(found) if !found.online => Err(ApiError::new(595, "No route to host")),
        Some(_) => Ok(()),
    }
}

/// Sets a field of a JSON row if there is a value: Proxmox leaves out what it does not know.
fn put(row: &mut Value, name: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        row[name] = value.into();
    }
}
