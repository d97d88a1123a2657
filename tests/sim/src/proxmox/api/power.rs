//! Starting, stopping and pausing.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{Call, cleanup};
use crate::{
    OpenEffect,
    proxmox::{
        Power, Release, Sim,
        error::{ApiError, Result, die},
        model::{
            access::ROOT,
            cluster::{Cluster, Node, VmRef},
            config::{self, Config},
            devices::Nic,
            keys::family,
            pending::{STATIC_MIB, dimm_totals},
            property::{Kind, MIB},
        },
        task::Task,
    },
};

const SKIP_LOCK: (&str, Kind) = ("skiplock", Kind::Flag);
const TIMEOUT: (&str, Kind) = ("timeout", Kind::COUNT);
const KEEP_ACTIVE: (&str, Kind) = ("keepActive", Kind::Flag);
const DEFAULT_TIMEOUT_S: u64 = 60;

pub fn start(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[SKIP_LOCK, TIMEOUT, ("machine", Kind::ANY)])?;
    let skip_lock = call.skips_lock()?;
    call.sim.cluster().check_quorum()?;
    if is_ha_managed(call, at) {
        return call.ask_ha("hastart", at, |sim, at, user| {
            if sim.cluster().vm(at).is_ok_and(|vm| !vm.is_running()) {
                fork_start(sim, at, user);
            }
        });
    }
    call.fork("qmstart", at, |task| async move { boot(&task, Some("start"), skip_lock).await })
}

pub fn fork_start(sim: &Arc<Sim>, at: &VmRef, user: &str) -> String {
    sim.fork("qmstart", at, user, |task| async move { boot(&task, Some("start"), false).await })
}

async fn boot(task: &Task, effect: Option<&str>, skip_lock: bool) -> Result {
    let at = &task.vm;
    let _lock = task.lock_file().await?;
    {
        let mut cluster = task.sim.cluster();
        let vm = cluster.vm(at)?;
        if vm.is_template() {
            die!("you can't start a vm if it's a template");
        }
        if !skip_lock && vm.config.get("lock") != Some("suspended") {
            vm.config.check_lock()?;
        }
        if vm.is_running() {
            die!("VM {} already running", at.id);
        }
        if let Err(error) = prepare_boot(&mut cluster, at) {
            let lacks_memory = lacks_memory(&cluster.vm(at)?.config, cluster.node(&at.node)?);
            drop(cluster);
            if lacks_memory {
                task.log("kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory");
            }
            return Err(error);
        }
    }
    match effect {
        Some(kind) => task.perform(task.effect(kind, json!({})), |cluster| launch(cluster, at)).await,
        None => task.work().await.and_then(|()| launch(&mut task.sim.cluster(), at)),
    }
}

/// Applies what is pending, and checks what Proxmox checks only at a start.
fn prepare_boot(cluster: &mut Cluster, at: &VmRef) -> Result {
    let mut vm = cluster.edit(at)?;
    if vm.config.get("lock") != Some("suspended") {
        vm.apply_pending();
        vm.config.cloud_init.clear();
    }
    for (_, disk) in config::drives(&vm.vm.config.current)
        .filter(|(_, drive)| drive.storage().is_some() && !drive.is_cloud_init())
    {
        vm.storages.volume(&at.node, &disk.file)?;
    }
    for snippet in vm.snippets() {
        vm.storages.volume(&at.node, &snippet)?;
    }
    drop(vm);
    check_hardware(&cluster.vm(at)?.config, cluster.node(&at.node)?)
}

fn lacks_memory(config: &Config, node: &Node) -> bool {
    config.memory_mib() > node.memory.saturating_sub(node.own_memory) / MIB
}

fn check_hardware(config: &Config, node: &Node) -> Result {
    if config.max_cpus() > node.cpus {
        die!("MAX {} vcpus allowed per VM on this node", node.cpus);
    }
    for (key, nic) in config.current.iter().filter(|(key, _)| family(key) == "net") {
        if let Some((mtu, most)) = Nic::read(nic).excess_mtu(&node.bridges) {
            die!("netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}'");
        }
        if let Some(bridge) = Nic::read(nic).missing_bridge(&node.bridges) {
            die!("bridge '{bridge}' does not exist");
        }
    }
    let memory = config.memory_mib();
    if config.cpus() > config.max_cpus() || lacks_memory(config, node) {
        die!("start failed: QEMU exited with code 1");
    }
    match config.can_hotplug("memory") {
        true if !config.flag("numa") => die!("NUMA needs to be enabled for memory hotplug"),
        true if memory < STATIC_MIB => die!("minimum memory must be {STATIC_MIB}MB"),
        true if !dimm_totals().any(|total| total == memory) => {
            die!("memory size ({memory}) must be aligned to 512 for hotplugging")
        }
        _ => Ok(()),
    }
}

pub fn launch(cluster: &mut Cluster, at: &VmRef) -> Result {
    let process = cluster.new_process();
    let mut vm = cluster.edit(at)?;
    if vm.config.get("lock") == Some("suspended") {
        vm.config.unset("lock");
    }
    vm.vm.files.boot(&vm.vm.config);
    vm.process = Some(process);
    Ok(())
}

/// Ends the VM's process, upon which pending values take effect.
fn halt(cluster: &mut Cluster, at: &VmRef) -> Result {
    let mut vm = cluster.edit(at)?;
    vm.process = None;
    vm.apply_pending();
    Ok(())
}

pub fn stop(call: &Call, at: &VmRef) -> Result<Value> {
    let fields = [SKIP_LOCK, TIMEOUT, KEEP_ACTIVE, ("overrule-shutdown", Kind::Flag)];
    call.params.allow(if call.sim.options.release >= Release::V8 { &fields } else { &fields[..3] })?;
    let skip_lock = call.skips_lock()?;
    if call.params.flag("overrule-shutdown") {
        if is_ha_managed(call, at) {
            return Err(ApiError::parameter("overrule-shutdown", "Not applicable for HA resources."));
        }
        let mut cluster = call.sim.cluster();
        let shutdowns = cluster.history(&at.node).of_vm(at.id).filter(|task| task.kind == "qmshutdown");
        shutdowns.for_each(|task| task.abort.cancel());
    }
    if is_ha_managed(call, at) {
        return call.ask_ha("hastop", at, |sim, at, user| {
            drop(sim.fork("qmstop", at, user, |task| pull_plug(task, false)))
        });
    }
    call.fork("qmstop", at, |task| pull_plug(task, skip_lock))
}

async fn pull_plug(task: Task, skip_lock: bool) -> Result {
    let _lock = task.lock_file().await?;
    if !is_running_unlocked(&task, skip_lock)? {
        return Ok(());
    }
    task.perform(task.effect("stop", json!({})), |cluster| halt(cluster, &task.vm)).await?;
    cleanup::after_stop(&task);
    Ok(())
}

pub fn shutdown(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[SKIP_LOCK, TIMEOUT, KEEP_ACTIVE, ("forceStop", Kind::Flag)])?;
    let mut request = Shutdown {
        skip_lock: call.skips_lock()?,
        force: call.params.flag("forceStop"),
        ..Shutdown::of(call)
    };
    if call.sim.cluster().vm(at).is_ok_and(|vm| vm.power() == Power::Paused) {
        if !request.force {
            die!("VM is paused - cannot shutdown");
        }
        return call.fork("qmshutdown", at, |task| pull_plug(task, request.skip_lock));
    }
    if is_ha_managed(call, at) {
        request.force = true;
        return call.ask_ha("hastop", at, move |sim, at, user| {
            sim.fork(
                "qmshutdown",
                at,
                user,
                |task| async move { request.run(&task, "shutdown").await.map(drop) },
            );
        });
    }
    call.fork("qmshutdown", at, |task| async move { request.run(&task, "shutdown").await.map(drop) })
}

/// The task ends once the VM is down. The node then starts it in a task of its own.
pub fn reboot(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[TIMEOUT])?;
    if require_running(call, at)? == Power::Paused {
        die!("VM is paused - cannot shutdown");
    }
    let request = Shutdown::of(call);
    call.fork("qmreboot", at, |task| async move {
        if request.run(&task, "reboot").await? {
            task.sim.fork("qmstart", &task.vm, ROOT, |task| async move { boot(&task, None, false).await });
        }
        Ok(())
    })
}

#[derive(Clone, Copy)]
struct Shutdown {
    timeout: Duration,
    force: bool,
    skip_lock: bool,
}

impl Shutdown {
    fn of(call: &Call) -> Self {
        let timeout = Duration::from_secs(call.params.number("timeout").unwrap_or(DEFAULT_TIMEOUT_S));
        Self { timeout, force: false, skip_lock: false }
    }

    /// Returns whether there was anything to shut down.
    async fn run(self, task: &Task, kind: &str) -> Result<bool> {
        let _lock = task.lock_file().await?;
        if !is_running_unlocked(task, self.skip_lock)? {
            return Ok(false);
        }
        let ignored =
            task.sim.cluster().vm(&task.vm).map(|vm| vm.guest.ignores_shutdown || vm.guest_hangs())?;
        let effect = task.effect(kind, json!({"forced": ignored && self.force}));
        let effect = if ignored { self.wait_in_vain(task, effect).await? } else { effect };
        task.perform(effect, |cluster| halt(cluster, &task.vm)).await?;
        // After a reboot it is the cleanup that starts the VM, so it never finds it running.
        if kind != "reboot" {
            cleanup::after_stop(task);
        }
        Ok(true)
    }

    async fn wait_in_vain(self, task: &Task, effect: OpenEffect) -> Result<OpenEffect> {
        let waited = task.unless_aborted(tokio::time::sleep(self.timeout)).await.and_then(|()| {
            if !self.force {
                die!("VM quit/powerdown failed - got timeout");
            }
            task.log("VM quit/powerdown failed - terminating now with SIGTERM");
            Ok(())
        });
        if let Err(error) = waited {
            effect.fail(error.exit_status());
            return Err(error);
        }
        Ok(effect)
    }
}

pub fn reset(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[SKIP_LOCK])?;
    signal(call, at, "qmreset", "reset", |cluster, at| {
        cluster.vm_mut(at)?.process.iter_mut().for_each(|process| process.prelaunch = process.paused);
        Ok(())
    })
}

pub fn suspend(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[SKIP_LOCK, ("todisk", Kind::Flag), ("statestorage", Kind::ANY)])?;
    if !call.params.flag("todisk") {
        return signal(call, at, "qmpause", "pause", |cluster, at| set_paused(cluster, at, true));
    }
    signal(call, at, "qmsuspend", "suspend", |cluster, at| {
        let mut vm = cluster.edit(at)?;
        vm.process = None;
        vm.config.set("lock", "suspended");
        Ok(())
    })
}

pub fn resume(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[SKIP_LOCK, ("nocheck", Kind::Flag)])?;
    if call.sim.cluster().vm(at).is_ok_and(|vm| vm.config.get("lock") == Some("suspended")) {
        return call.fork("qmresume", at, |task| async move { boot(&task, Some("resume"), false).await });
    }
    signal(call, at, "qmresume", "resume", |cluster, at| set_paused(cluster, at, false))
}

fn set_paused(cluster: &mut Cluster, at: &VmRef, paused: bool) -> Result {
    cluster
        .vm_mut(at)?
        .process
        .iter_mut()
        .for_each(|process| (process.paused, process.prelaunch) = (paused, false));
    Ok(())
}

/// A task that sends one command to a running VM.
fn signal(
    call: &Call,
    at: &VmRef,
    kind: &'static str,
    effect: &'static str,
    change: fn(&mut Cluster, &VmRef) -> Result,
) -> Result<Value> {
    let skip_lock = call.skips_lock()?;
    require_running(call, at)?;
    call.fork(kind, at, |task| async move {
        let _lock = task.lock_file().await?;
        if !is_running_unlocked(&task, skip_lock)? {
            die!("VM {} not running", task.vm.id);
        }
        let power = task.sim.cluster().vm(&task.vm)?.power();
        if matches!((effect, power), ("pause", Power::Paused) | ("resume", Power::Running)) {
            return Ok(());
        }
        task.perform(task.effect(effect, json!({})), |cluster| change(cluster, &task.vm)).await
    })
}

fn require_running(call: &Call, at: &VmRef) -> Result<Power> {
    match call.sim.cluster().vm_process(at)?.power() {
        Power::Stopped => die!("VM {} not running", at.id),
        power => Ok(power),
    }
}

/// Whether the VM runs; if it does, a lock on it is an error.
fn is_running_unlocked(task: &Task, skip_lock: bool) -> Result<bool> {
    let cluster = task.sim.cluster();
    let vm = cluster.vm_process(&task.vm)?;
    if vm.is_running() && !skip_lock {
        vm.config.check_lock()?;
    }
    Ok(vm.is_running())
}

fn is_ha_managed(call: &Call, at: &VmRef) -> bool {
    call.sim.cluster().vms.get(&at.id).is_some_and(|vm| vm.ha_managed)
}
