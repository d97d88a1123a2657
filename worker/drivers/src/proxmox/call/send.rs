//! The request for each write, and what is read just before it.

use std::collections::BTreeSet;

use reqwest::Method;
use vmjobs_engine::{Call, Completion, Fault, Prepared, Sent};
use vmjobs_schemas::{Code, Failure, Size, VmSpec, spec::WantedPower};

use super::{Writer, firewall};
use crate::proxmox::{
    client::{Form, TaskFilter, form, only_stays_staged},
    fields::cloud_init,
    model::{Archive, Before, Edit, Restore, Step, Vm, Write, snapshot_note},
    read::restart_refusal,
    translate::refuse_shutdown_under_ha,
};

impl Writer<'_> {
    pub async fn prepare(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        let user = self.client.user().await?;
        // Without a digest, nothing else keeps the write from a VM that has since taken the id.
        let prepared = match &step.write {
            Write::PutBack { .. } | Write::DestroyEmpty => self.confirm_undo(step).await?,
            // Its VM may be gone, and its name has the time in it.
            Write::DeleteBackup { .. } => Prepared::Needed,
            write if write.makes_vm() || write.digest().is_some() => Prepared::Needed,
            _ => self.confirm_vm(step, call.spec.vm()).await?,
        };
        if prepared == Prepared::Skip {
            return Ok(prepared);
        }
        if !step.write.tasks().is_empty() {
            let latest = TaskFilter { ended: true, limit: 1, ..TaskFilter::default() };
            let (history, mut latest) = tokio::try_join!(
                self.client.history(&step.node, TaskFilter::of_vm(step.filed_under())),
                self.client.tasks(&step.node, latest)
            )?;
            // A rollback starts the VM if the snapshot holds its memory.
            if matches!(step.write, Write::Start | Write::Rollback { .. }) {
                self.await_cleanup(&history)?;
            }
            let tasks = history.tasks;
            let since = tasks.iter().map(|task| task.started).max().unwrap_or(0);
            let alike = tasks.into_iter().filter(|task| step.write.tasks().contains(&task.kind.as_str()));
            let known = alike.filter(|task| task.started == since).map(|task| task.upid).collect();
            step.before = Some(Before { user, since, known, witness: latest.pop().map(|task| task.upid) });
        }
        Ok(Prepared::Needed)
    }

    /// Follows the VM to the node that it is on now, and sees whether it still needs the write.
    async fn confirm_vm(&self, step: &mut Step, spec: &VmSpec) -> Result<Prepared, Fault> {
        let Some(vm) = self.directory.by_id(self.client, step.id).await?.filter(|vm| step.is_for(vm)) else {
            let gone =
                Failure::new(Code::NotFound, format_args!("VM {} was deleted while the job ran", step.id));
            return if step.write == Write::Destroy { Ok(Prepared::Skip) } else { Err(gone.into()) };
        };
        step.node.clone_from(&vm.node);
        // For an update, which is asked only now so that one with no restart takes no more calls.
        let owes_start = matches!(step.write, Write::Shutdown { .. } | Write::Stop)
            && *spec != VmSpec::default()
            && spec.power != Some(WantedPower::Stopped);
        if owes_start
            && vm.is_up()
            && let Some(refusal) = Box::pin(restart_refusal(self.client, &vm, &vm.config, spec)).await?
        {
            return Err(refusal.into());
        }
        let is_so = match &mut step.write {
            Write::Start => {
                self.refuse_if_left_locked(&vm).await?;
                vm.is_up()
            }
            Write::Migrate { target, online, .. } => {
                *online = vm.is_up();
                vm.node == *target
            }
            Write::Restore(_) if vm.is_up() => {
                return Err(
                    Failure::new(Code::InvalidState, "somebody started the VM before its restore").into()
                );
            }
            Write::Reboot { pid, .. } => {
                *pid = vm.pid;
                false
            }
            Write::Shutdown { force: false, .. } if vm.is_up() => {
                refuse_shutdown_under_ha(&vm)?;
                false
            }
            write => write.power() == Some(vm.power),
        };
        Ok(if is_so { Prepared::Skip } else { Prepared::Needed })
    }

    /// Whether the restore that an undo is for has come to nothing.
    async fn confirm_undo(&self, step: &mut Step) -> Result<Prepared, Fault> {
        let found = self.directory.by_id(self.client, step.id).await?;
        let Some(vm) = found.filter(|vm| step.is_for(vm) || vm.config.is_stub()) else {
            return Ok(Prepared::Skip);
        };
        if vm.lock() == Some("create") {
            let message = format!(
                "the restore left VM {0} locked; root can unlock it, and `qm disk rescan --vmid {0}` finds any disks that it had",
                vm.id
            );
            return Err(Failure::new(Code::InvalidState, message).into());
        }
        let is_needed = match &mut step.write {
            Write::PutBack { edit, whole, digest } if vm.config.is_stub() => {
                (edit.set, *digest, step.uid) = (whole.clone(), vm.digest(), None);
                true
            }
            Write::PutBack { edit, digest, .. } => {
                *digest = vm.digest();
                !edit.is_empty() && edit.keys().all(|key| key == "boot" || vm.config.get(key).is_none())
            }
            _ => vm.config.is_stub(),
        };
        Ok(if is_needed { Prepared::Needed } else { Prepared::Skip })
    }

    /// A rollback that was killed leaves its lock for good. Waiting for that would only hold back the job's result.
    async fn refuse_if_left_locked(&self, vm: &Vm) -> Result<(), Fault> {
        if vm.is_up() || vm.lock() != Some("rollback") {
            return Ok(());
        }
        let tasks = self.client.tasks(&vm.node, TaskFilter::of_vm(vm.id)).await?;
        for task in tasks.iter().filter(|task| task.kind == "qmrollback") {
            if self.client.exit_status(task).await?.is_none() {
                return Ok(());
            }
        }
        let message = format!("a rollback broke off, and left VM {} locked; only root can unlock it", vm.id);
        Err(Failure::new(Code::InvalidState, message).into())
    }

    pub async fn send(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        let (operation, method, tail, form) = request(step, call);
        let id = step.filed_under().to_string();
        let mut path = vec!["nodes", &step.node];
        match step.write {
            Write::Create { .. } | Write::Restore(_) | Write::Backup { .. } | Write::DeleteBackup { .. } => {}
            _ => path.extend(["qemu", &id]),
        }
        path.extend(tail.iter().map(String::as_str));
        let is_ours = |key: &str| matches!(&step.write, Write::Configure { edit, .. } if edit.names(key));
        match self.client.write(operation, method, &path, &form).await {
            Ok(Some(task)) => Ok(Sent::Task(task)),
            Ok(None) => Ok(Sent::DONE),
            Err(Fault::Permanent(failure)) if only_stays_staged(&failure.message, is_ours) => {
                Ok(Sent::Done(Completion { warning: Some(failure.message), ..Completion::default() }))
            }
            Err(fault)
                if matches!(step.write, Write::GuestFile { .. }) && may_have_emptied(fault.failure()) =>
            {
                Err(Fault::Unanswered(fault.failure().clone()))
            }
            Err(fault) => Err(fault),
        }
    }
}

/// The agent empties a file as it opens it, and the step then has the only copy, so it has to be sent again.
fn may_have_emptied(failure: &Failure) -> bool {
    let says = |words| failure.message.contains(words);
    (says("command 'guest-file-") || says("Agent error: ")) && !says("failed to open file")
}

/// The call's name in metrics, its method, its path below the VM or else the node, and its parameters.
fn request(step: &Step, call: &Call<'_>) -> (&'static str, Method, Vec<String>, Form) {
    let text = |value: &dyn ToString| Some(value.to_string());
    let flag = |is_set: bool| is_set.then(|| "1".to_owned());
    let power = |verb: &'static str, form: Form| (verb, Method::POST, vec!["status", verb], form);
    let (operation, method, path, form) = match &step.write {
        Write::Firewall { write } => return firewall::request(write),
        Write::Backup { storage } => {
            let form = form([
                ("vmid", text(&step.id)),
                ("storage", text(storage)),
                ("mode", text(&"snapshot")),
                ("compress", text(&"zstd")),
                ("notes-template", step.uid.as_ref().map(|uid| Archive::note(call.marker, uid))),
                // Or the storage's own rules would prune other people's backups.
                ("remove", text(&0)),
            ]);
            ("backup", Method::POST, vec!["vzdump"], form)
        }
        Write::DeleteBackup { volume } => {
            let storage = volume.split(':').next().unwrap_or_default();
            ("delete_backup", Method::DELETE, vec!["storage", storage, "content", volume], Form::new())
        }
        Write::Restore(Restore { archive, storage, own, is_new, .. }) => {
            let form = form([
                ("vmid", text(&step.id)),
                ("archive", text(archive)),
                ("storage", storage.clone()),
                ("force", flag(!is_new)),
                ("unique", flag(*is_new)),
                ("smbios1", is_new.then(|| format!("uuid={}", call.marker))),
            ]);
            ("restore", Method::POST, vec!["qemu"], form.into_iter().chain(own.clone()).collect())
        }
        Write::SetPassword { user } => {
            let form = form([
                ("username", text(user)),
                ("password", call.password.map(|it| it.expose().to_owned())),
            ]);
            ("set_password", Method::POST, vec!["agent", "set-user-password"], form)
        }
        Write::MoveDisk { slot, storage, format, digest, .. } => {
            let form = form([
                ("disk", text(slot)),
                ("storage", text(storage)),
                ("format", format.clone()),
                ("digest", text(digest)),
            ]);
            ("move_disk", Method::POST, vec!["move_disk"], form)
        }
        Write::DestroyEmpty => ("delete", Method::DELETE, vec![], Form::new()),
        Write::Create { edit, pool } => {
            // The uuid says whose VM it is, should the answer be lost.
            let smbios = format!("uuid={}", call.marker);
            let own = form([("vmid", text(&step.id)), ("smbios1", Some(smbios)), ("pool", pool.clone())]);
            ("create", Method::POST, vec!["qemu"], [own, edit_form(edit, call)].concat())
        }
        Write::Clone { name, full, snapshot, storage, format, target, pool, .. } => {
            let form = form([
                ("newid", text(&step.id)),
                ("name", text(name)),
                ("full", text(&u8::from(*full))),
                ("snapname", snapshot.clone()),
                ("storage", storage.clone()),
                ("format", format.clone()),
                ("target", target.clone()),
                ("pool", pool.clone()),
            ]);
            ("clone", Method::POST, vec!["clone"], form)
        }
        Write::Configure { edit, digest, .. }
        | Write::Reimage { edit, digest, .. }
        | Write::SetAside { edit, digest, .. }
        | Write::PutBack { edit, digest, .. } => {
            let method = if step.write.tasks().is_empty() { Method::PUT } else { Method::POST };
            let form = [edit_form(edit, call), form([("digest", text(digest))])].concat();
            ("configure", method, vec!["config"], form)
        }
        Write::Grow { slot, size } => (
            "resize",
            Method::PUT,
            vec!["resize"],
            form([("disk", text(slot)), ("size", Some(absolute(*size)))]),
        ),
        Write::GuestFile { path, content } => {
            let form = form([("file", text(path)), ("content", text(content))]);
            ("write_guest_file", Method::POST, vec!["agent", "file-write"], form)
        }
        Write::Start => power("start", Form::new()),
        Write::Shutdown { timeout, force } => {
            power("shutdown", form([("timeout", text(timeout)), ("forceStop", flag(*force))]))
        }
        Write::Stop => power("stop", Form::new()),
        Write::Reboot { timeout, .. } => power("reboot", form([("timeout", text(timeout))])),
        Write::Reset => power("reset", Form::new()),
        Write::Pause => power("suspend", Form::new()),
        Write::Resume => power("resume", Form::new()),
        Write::Snapshot { name, with_memory } => {
            let note = Some(snapshot_note(call.marker));
            let form =
                form([("snapname", text(name)), ("description", note), ("vmstate", flag(*with_memory))]);
            ("snapshot", Method::POST, vec!["snapshot"], form)
        }
        Write::Rollback { name, .. } => {
            ("rollback", Method::POST, vec!["snapshot", name, "rollback"], Form::new())
        }
        Write::DeleteSnapshot { name } => {
            ("delete_snapshot", Method::DELETE, vec!["snapshot", name], Form::new())
        }
        Write::Migrate { target, online, storage } => {
            let form = form([
                ("target", text(target)),
                ("online", flag(*online)),
                ("with-local-disks", flag(*online)),
                ("targetstorage", storage.clone()),
            ]);
            ("migrate", Method::POST, vec!["migrate"], form)
        }
        // `purge` takes it out of HA, backup and replication jobs, where a later VM would inherit its place.
        Write::Destroy => ("delete", Method::DELETE, vec![], form([("purge", flag(true))])),
    };
    (operation, method, path.into_iter().map(String::from).collect(), form)
}

fn edit_form(edit: &Edit, call: &Call<'_>) -> Form {
    let list = |keys: &BTreeSet<String>| (!keys.is_empty()).then(|| Vec::from_iter(keys.clone()).join(","));
    let mut set = edit.set.clone();
    if let Some((stand_in, password)) = set.get_mut("cipassword").zip(cloud_init::password(call.spec.vm())) {
        *stand_in = password.expose().to_owned();
    }
    set.into_iter().chain(form([("delete", list(&edit.delete)), ("revert", list(&edit.revert))])).collect()
}

/// Never `+N`, which would grow the disk again if it were repeated.
fn absolute(size: Size) -> String {
    size.to_string().trim_end_matches('B').trim_end_matches('i').to_owned()
}
