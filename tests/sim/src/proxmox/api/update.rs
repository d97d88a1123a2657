//! Changing a VM's configuration. As in Proxmox, this is not atomic: each key goes into the pending
//! section in turn, and a failure leaves the earlier ones there.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Call, changes};
use crate::proxmox::{
    error::{ApiError, Problems, Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config::{Config, Section, boot_order, memory_mib, print_boot_order},
        devices::Drive,
        keys::{self, family},
        password,
        property::{self, Kind},
        vm::{Edit, Vm},
    },
};

const CONTROLS: [(&str, Kind); 7] = [
    ("delete", Kind::ANY),
    ("revert", Kind::ANY),
    ("digest", Kind::Text(40)),
    ("force", Kind::Flag),
    ("skiplock", Kind::Flag),
    ("background_delay", Kind::Integer(1, 30)),
    ("import-working-storage", Kind::ANY),
];
/// The last two are for POST alone.
const PUT_CONTROLS: usize = 5;

/// `PUT`: done before the answer, with no task.
pub async fn now(call: &Call, at: &VmRef) -> Result<Value> {
    let update = Update::read(call, at, &CONTROLS[..PUT_CONTROLS])?;
    let _lock = call.sim.lock_file(at.id, call.sim.options.lock_timeout).await?;
    update.check(&call.sim.cluster())?;
    let effect = call.sim.open_effect(at, "config", update.detail());
    ApiError::unless_empty(call.sim.commit(effect, |cluster| update.apply(cluster))?)?;
    Ok(Value::Null)
}

/// `POST`: the same, in a task.
pub async fn as_task(call: &Call, at: &VmRef) -> Result<Value> {
    let update = Update::read(call, at, &CONTROLS)?;
    let ((report, outcome), request) = (oneshot::channel(), log_line(call, at));
    let upid = call.fork("qmconfig", at, |task| async move {
        let run = async {
            let _lock = task.lock_file().await?;
            update.check(&task.sim.cluster())?;
            task.log(request);
            let effect = task.effect("config", update.detail());
            ApiError::unless_empty(task.perform(effect, |cluster| update.apply(cluster)).await?)
        };
        let outcome = run.await;
        let _ = report.send(outcome.clone());
        outcome
    })?;
    let Some(seconds) = call.params.number("background_delay") else { return Ok(upid) };
    match tokio::time::timeout(Duration::from_secs(seconds), outcome).await {
        Ok(Ok(outcome)) => outcome
            .map(|()| Value::Null)
            .map_err(|error| error.prefixed(format_args!("failed to update VM {}: ", at.id))),
        _ => Ok(upid),
    }
}

pub async fn rebuild_cloud_init(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    let _lock = call.sim.lock_file(at.id, call.sim.options.lock_timeout).await?;
    call.sim.cluster().vm(at)?.config.check_lock()?;
    call.sim.commit(call.sim.open_effect(at, "cloudinit", json!({})), |cluster| {
        cluster.edit(at)?.config.cloud_init.clear();
        Ok(Value::Null)
    })
}

pub fn check_digest(vm: &Vm, digest: Option<&str>) -> Result {
    if digest.is_some_and(|digest| !digest.is_empty() && digest != vm.digest) {
        die!("checksum mismatch (file change by other user?)");
    }
    Ok(())
}

struct Update {
    at: VmRef,
    set: Section,
    delete: Vec<String>,
    revert: Vec<String>,
    digest: Option<String>,
    force: bool,
    skip_lock: bool,
}

impl Update {
    fn read(call: &Call, at: &VmRef, controls: &property::Fields) -> Result<Self> {
        let names =
            |name| property::list(call.params.get(name).unwrap_or_default()).map(String::from).collect();
        let update = Self {
            at: at.clone(),
            set: changes::requested(call, controls)?,
            delete: names("delete"),
            revert: names("revert"),
            digest: call.params.get("digest").map(String::from),
            force: call.params.flag("force"),
            skip_lock: call.skips_lock()?,
        };
        if call.params.get("force").is_some() && call.params.get("delete").is_none() {
            return Err(ApiError::parameter("delete", "missing property - 'force' requires this property"));
        }
        update.check_names()?;
        for key in update.delete.iter().chain(&update.revert) {
            let old = call.sim.cluster().vm(at).ok().and_then(|vm| vm.config.latest(key).map(String::from));
            changes::authorise(call, at.id, key, old.as_deref())?;
        }
        changes::authorise_all(call, at.id, &update.set)?;
        let cluster = call.sim.cluster();
        update.check(&cluster)?;
        if update.set.contains_key("tags") || update.delete.iter().any(|key| key == "tags") {
            let (old, new) = (cluster.vm(at)?.config.get("tags"), update.set.get("tags").map(String::as_str));
            changes::authorise_tags(&cluster, &call.caller, at.id, old, new)?;
        }
        Ok(update)
    }

    fn check_names(&self) -> Result {
        if self.set.is_empty() && self.delete.is_empty() && self.revert.is_empty() {
            die!("no options specified");
        }
        for (verb, names) in [("revert", &self.revert), ("delete", &self.delete)] {
            for key in names {
                let problem = if keys::describe(key).is_none() {
                    format!("unknown option '{key}'")
                } else if self.set.contains_key(key) {
                    format!("you can't use '-{key}' and -{verb} {key}' at the same time")
                } else if verb == "delete" && self.revert.contains(key) {
                    format!("you can't use '-delete {key}' and '-revert {key}' at the same time")
                } else {
                    continue;
                };
                return Err(ApiError::parameter(verb, problem));
            }
        }
        Ok(())
    }

    /// What is checked up front, and again under the file lock.
    fn check(&self, cluster: &Cluster) -> Result {
        let vm = cluster.vm(&self.at)?;
        check_digest(vm, self.digest.as_deref())?;
        if !self.skip_lock {
            vm.config.check_lock()?;
        }
        let wanted = |key| self.set.get(key).map(String::as_str).or(vm.config.latest(key));
        let balloon = wanted("balloon").and_then(|mib| mib.parse().ok()).unwrap_or(0);
        if (self.set.contains_key("memory") || self.set.contains_key("balloon"))
            && memory_mib(wanted("memory")) < balloon
        {
            die!("balloon value too large (must be smaller than assigned memory)");
        }
        cluster.check_writable(&self.at)
    }

    /// Returns the keys that were accepted but could not be put in force.
    fn apply(&self, cluster: &mut Cluster) -> Result<Problems> {
        cluster.check_imports(&self.at.node, &self.set)?;
        let mut vm = cluster.edit(&self.at)?;
        for key in &self.revert {
            vm.config.deletes.remove(key);
            drop_pending(&mut vm, key)?;
        }
        for key in &self.delete {
            self.stage_removal(&mut vm, key)?;
        }
        let mut values: Vec<_> = self.set.iter().collect();
        vm.dice.0.shuffle(&mut values);
        for (key, value) in values {
            self.stage_value(&mut vm, key, value)?;
        }
        vm.drop_idle_pending();
        Ok(if vm.is_running() { vm.hotplug_pending() } else { vm.apply_pending() })
    }

    fn stage_removal(&self, vm: &mut Edit, key: &str) -> Result {
        let Some(value) = vm.config.latest(key).map(String::from) else { return Ok(()) };
        if family(key) == "unused" {
            vm.config.check_protection(format_args!("can't remove unused disk '{value}'"))?;
            vm.destroy_volume(key, &Drive::read(&value))?;
            vm.config.unset(key);
            return Ok(());
        }
        if keys::is_drive(key) {
            vm.config.check_protection(format_args!("can't remove drive '{key}'"))?;
        }
        drop_pending(vm, key)?;
        vm.config.deletes.insert(key.to_owned(), self.force);
        let mut order = boot_order(vm.config.latest("boot"));
        if order.extract_if(.., |device| device == key).count() > 0
            && !self.delete.iter().any(|key| key == "boot")
        {
            vm.config.pending.insert("boot".into(), print_boot_order(&order));
        }
        Ok(())
    }

    fn stage_value(&self, vm: &mut Edit, key: &str, value: &str) -> Result {
        if key == "boot" {
            self.check_boot_order(&vm.config, value)?;
        }
        let value = match key {
            "cipassword" => password::as_stored(value, vm.vm.config.get("ostype"), vm.dice),
            _ if keys::is_drive(key) => vm.realise_drive(key, value)?,
            _ => value.to_owned(),
        };
        if !keys::is_drive(key)
            || vm.config.pending.get(key).is_some_and(|old| Drive::read(old).file != Drive::read(&value).file)
        {
            drop_pending(vm, key)?;
        }
        let mut order = boot_order(vm.config.latest("boot"));
        let is_cd =
            keys::is_drive(key) && Drive::read(&value).is_cdrom() && !Drive::read(&value).is_cloud_init();
        if is_cd
            && !order.is_empty()
            && !order.iter().any(|device| device == key)
            && !self.set.contains_key("boot")
        {
            order.push(key.to_owned());
            vm.config.pending.insert("boot".into(), print_boot_order(&order));
        }
        vm.config.deletes.remove(key);
        vm.config.pending.insert(key.to_owned(), value);
        Ok(())
    }

    fn check_boot_order(&self, config: &Config, boot: &str) -> Result {
        let exists = |device: &String| {
            self.set.contains_key(device)
                || (config.latest(device).is_some() && !self.delete.contains(device))
        };
        match boot_order(Some(boot)).iter().find(|device| !exists(device)) {
            Some(device) => die!("invalid bootorder: device '{device}' does not exist'"),
            None => Ok(()),
        }
    }

    fn detail(&self) -> Value {
        json!({"set": changes::detail(&self.set), "delete": self.delete, "revert": self.revert})
    }
}

/// The request as it was spelled, in the order of its keys.
fn log_line(call: &Call, at: &VmRef) -> String {
    let params =
        call.params.0.iter().filter(|(key, _)| !matches!(key.as_str(), "digest" | "background_delay"));
    let option = |(key, value): (&String, &String)| {
        format!(" -{key} {}", if key == "cipassword" { "<hidden>" } else { value.as_str() })
    };
    format!("update VM {}:{}", at.id, params.map(option).collect::<String>())
}

/// Forgets a pending value. A disk that only it named becomes unused.
fn drop_pending(vm: &mut Edit, key: &str) -> Result {
    let Some(drive) =
        vm.config.pending.remove(key).filter(|_| keys::is_drive(key)).map(|text| Drive::read(&text))
    else {
        return Ok(());
    };
    let in_force = vm.config.get(key).is_some_and(|text| Drive::read(text).file == drive.file);
    if in_force { Ok(()) } else { vm.shelve(&drive) }
}
