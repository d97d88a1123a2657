//! What became of a write that got no answer. The API has no request ids, so the node's task list is
//! searched for a task of ours that was not there before, and the VM itself is the second witness.

use std::time::Duration;

use vmjobs_engine::{Call, Fault, Probe, Sent};
use vmjobs_schemas::{Code, Failure};

use super::Writer;
use crate::proxmox::{
    client::{Task, TaskFilter},
    fields::cloud_init,
    model::{Archive, Restore, Step, Vm, Write, snapshot_note},
    read::{deferred, has_password, real_size},
};

/// Where no earlier task could be seen, a history is taken to be whole within both of these bounds.
const FEWEST_KEPT: u32 = 400;
const SHORTEST_HISTORY: Duration = Duration::from_secs(600);

/// What the VM shows of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trace {
    /// Its result.
    Shown,
    /// Nothing.
    Absent,
    /// The id is held by a VM that is still being made, by us or by another.
    Unfinished,
    /// Something else has changed the digest or taken the id, so the write can no longer succeed.
    Overtaken,
    /// A VM looks the same before and after this kind of write.
    Traceless,
}

impl Writer<'_> {
    pub async fn probe(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        if matches!(step.write, Write::Clone { .. }) {
            return self.probe_clone(step, call).await;
        }
        // The VM first: a task is listed before it changes anything, so the list then explains what was seen.
        let trace = self.trace(step, call).await?;
        if let Some(task) = self.own_tasks(step).await?.pop() {
            return Ok(Probe::Happened(Sent::Task(task.upid)));
        }
        // A start by somebody else looks like ours, and ours could still arrive after it. These writes can do
        // nothing more once the VM shows them.
        let is_spent = step.write.makes_vm()
            || step.write.digest().is_some()
            || matches!(
                step.write,
                Write::Grow { .. }
                    | Write::GuestFile { .. }
                    | Write::Firewall { .. }
                    | Write::Backup { .. }
                    | Write::DeleteBackup { .. }
            );
        Ok(match trace {
            Trace::Overtaken => Probe::Replan,
            Trace::Shown if is_spent || self.history_has_gap(step, call).await? => {
                Probe::Happened(Sent::DONE)
            }
            Trace::Traceless if self.history_has_gap(step, call).await? => Probe::CannotTell(format!(
                "the task history of {} no longer reaches back to the request; see the guest's uptime",
                step.node
            )),
            _ => Probe::NotSeen,
        })
    }

    /// Clones of one template are all filed under it. Since qemu-server 9.1.6 each logs its new id;
    /// before that, ours is the VM that has our id and our name, while such a task ran.
    async fn probe_clone(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        let (mut failed, mut unnamed_runs, mut unnamed_succeeded) = (None, false, false);
        for task in self.own_tasks(step).await? {
            let log = self.client.task_log(&task, 10).await?;
            let new_id =
                log.iter().find_map(|line| line.split_once(" with ID ")?.1.trim().parse::<u32>().ok());
            if new_id.is_some_and(|id| id != step.id) {
                continue;
            }
            match (new_id, self.client.exit_status(&task).await?.map(|exit| Task::is_success(&exit))) {
                (Some(_), Some(false)) => failed = Some(task),
                (Some(_), _) => return Ok(Probe::Happened(Sent::Task(task.upid))),
                (None, None) => unnamed_runs = true,
                (None, Some(succeeded)) => unnamed_succeeded |= succeeded,
            }
        }
        if let Some(task) = failed {
            return Ok(Probe::Happened(Sent::Task(task.upid)));
        }
        match self.trace(step, call).await? {
            Trace::Overtaken => Ok(Probe::Replan),
            Trace::Unfinished if unnamed_runs => {
                Err(Fault::Transient(Failure::new(Code::Busy, "a clone that may be ours is running")))
            }
            Trace::Shown if unnamed_runs || unnamed_succeeded || self.history_has_gap(step, call).await? => {
                Ok(Probe::Happened(Sent::DONE))
            }
            _ => Ok(Probe::NotSeen),
        }
    }

    /// Everybody's tasks on the VM that began after the step was prepared.
    pub(super) async fn tasks_since(&self, step: &Step) -> Result<Vec<Task>, Fault> {
        let Some(before) = &step.before else { return Ok(Vec::new()) };
        let filter = TaskFilter { since: Some(before.since), ..TaskFilter::of_vm(step.filed_under()) };
        let mut tasks = self.client.tasks(&step.node, filter).await?;
        tasks.retain(|task| !before.known.contains(&task.upid));
        Ok(tasks)
    }

    async fn own_tasks(&self, step: &Step) -> Result<Vec<Task>, Fault> {
        let user = step.before.as_ref().map(|before| &before.user);
        let mut tasks = self.tasks_since(step).await?;
        tasks.retain(|task| Some(&task.user) == user && step.write.tasks().contains(&task.kind.as_str()));
        Ok(tasks)
    }

    /// Whether the node may have dropped our task from its history, which loses its oldest first.
    async fn history_has_gap(&self, step: &Step, call: &Call<'_>) -> Result<bool, Fault> {
        let Some(witness) = step.before.as_ref().and_then(|before| Task::parse(before.witness.as_ref()?))
        else {
            let beyond = TaskFilter { skip: Some(FEWEST_KEPT), limit: 1, ..TaskFilter::default() };
            return Ok(
                call.elapsed > SHORTEST_HISTORY || !self.client.tasks(&step.node, beyond).await?.is_empty()
            );
        };
        let began = Some(witness.started);
        let then = TaskFilter { since: began, until: began, limit: TaskFilter::ALL, ..TaskFilter::default() };
        Ok(self.client.tasks(&step.node, then).await?.iter().all(|task| task.upid != witness.upid))
    }

    pub(super) async fn trace(&self, step: &Step, call: &Call<'_>) -> Result<Trace, Fault> {
        if let Write::DeleteBackup { volume } = &step.write {
            let listed = self
                .client
                .backups(&step.node, volume.split(':').next().unwrap_or_default(), Some(step.id))
                .await?;
            return Ok(if listed.iter().any(|row| row.volid == *volume) {
                Trace::Absent
            } else {
                Trace::Shown
            });
        }
        match self
            .directory
            .by_id(self.client, step.id)
            .await?
            .filter(|vm| step.is_for(vm) || matches!(step.write, Write::Restore(_)) && vm.config.is_stub())
        {
            Some(vm) => self.trace_in(step, &vm, call).await,
            None if matches!(step.write, Write::Destroy | Write::DestroyEmpty) => Ok(Trace::Shown),
            None if step.write.makes_vm() => Ok(Trace::Absent),
            None => Ok(Trace::Overtaken),
        }
    }

    pub(super) async fn trace_in(&self, step: &Step, vm: &Vm, call: &Call<'_>) -> Result<Trace, Fault> {
        let shown_or = |is_shown: bool, otherwise| if is_shown { Trace::Shown } else { otherwise };
        let snapshot = async |name: &String| {
            let snapshots = self.client.snapshots(&vm.node, vm.id).await?;
            Ok::<_, Fault>(snapshots.into_iter().find(|snapshot| snapshot.name == *name))
        };
        Ok(match &step.write {
            write if write.digest() == Some(&vm.digest()) => Trace::Absent,
            write if write.makes_vm() && matches!(vm.lock(), Some("create" | "clone")) => Trace::Unfinished,
            Write::Restore(_) if vm.lock() == Some("create") => Trace::Unfinished,
            Write::Create { .. } | Write::Restore(Restore { is_new: true, .. }) => {
                shown_or(vm.uid() == Some(call.marker.to_string()), Trace::Overtaken)
            }
            // It loses its lock a moment before it moves to its node.
            Write::Clone { name, target: Some(target), .. }
                if vm.name() == Some(name) && vm.node != *target =>
            {
                Trace::Unfinished
            }
            Write::Clone { name, .. } => shown_or(vm.name() == Some(name), Trace::Overtaken),
            Write::Configure { edit, .. } => {
                let mut rest = edit.clone();
                let password = rest.set.remove("cipassword").and(cloud_init::password(call.spec.vm()));
                let is_whole = rest.is_stored_in(vm) && !edit.keys().any(|key| vm.is_half_written(key));
                let is_shown = match password.filter(|_| is_whole) {
                    Some(password) => has_password(self.client, vm, password).await? == Some(true),
                    None => is_whole,
                };
                shown_or(is_shown, Trace::Overtaken)
            }
            Write::Restore(Restore { slots, .. }) => {
                shown_or(slots.iter().all(|slot| vm.config.get(slot).is_some()), Trace::Absent)
            }
            Write::SetAside { edit, .. } => shown_or(edit.is_stored_in(vm), Trace::Overtaken),
            Write::PutBack { edit, .. } => {
                shown_or(edit.keys().all(|key| vm.config.get(key).is_some()), Trace::Overtaken)
            }
            Write::Firewall { write } => {
                let firewall = self.client.firewall(&vm.node, vm.id, true).await?;
                shown_or(
                    write.is_shown_in(&firewall),
                    if write.is_outdated(&firewall) { Trace::Overtaken } else { Trace::Absent },
                )
            }
            Write::Backup { storage } => {
                let listed = self.client.backups(&step.node, storage, Some(vm.id)).await?;
                let mut markers = listed.iter().filter_map(|row| Archive::noted_in(row.notes.text()?));
                shown_or(markers.any(|(marker, _)| marker == call.marker), Trace::Absent)
            }
            // To set the same password again does no harm, so that nothing shows it is no reason for doubt.
            Write::SetPassword { .. } => Trace::Absent,
            Write::Reimage { slot, old_volume, .. } | Write::MoveDisk { slot, old_volume, .. } => shown_or(
                vm.config.drive(slot).is_some_and(|drive| drive.volume() != old_volume),
                Trace::Overtaken,
            ),
            Write::Grow { slot, size } => {
                let Some(drive) = vm.config.drive(slot) else { return Ok(Trace::Absent) };
                let held = real_size(self.client, &vm.node, &drive).await?.or(drive.size());
                shown_or(held >= Some(*size), Trace::Absent)
            }
            // Writing it twice does no harm, so a guest that cannot be asked is no reason for doubt.
            Write::GuestFile { path, content } => {
                let held = deferred(self.client.guest_file(&vm.node, vm.id, path).await)?;
                shown_or(held.is_ok_and(|held| held.as_ref() == Some(content)), Trace::Absent)
            }
            Write::Snapshot { name, .. } => {
                let note = snapshot_note(call.marker);
                let finished = snapshot(name).await?.filter(|snapshot| !snapshot.snapstate.is_set());
                shown_or(
                    finished.is_some_and(|row| row.description.text().map(str::trim) == Some(&note)),
                    Trace::Absent,
                )
            }
            Write::DeleteSnapshot { name } => shown_or(snapshot(name).await?.is_none(), Trace::Absent),
            Write::Migrate { target, .. } => {
                shown_or(vm.node == *target && vm.lock().is_none(), Trace::Absent)
            }
            Write::Destroy | Write::DestroyEmpty | Write::DeleteBackup { .. } => Trace::Absent,
            Write::Reboot { .. } | Write::Reset | Write::Rollback { .. } => Trace::Traceless,
            Write::Start | Write::Shutdown { .. } | Write::Stop | Write::Pause | Write::Resume => {
                shown_or(step.write.power() == Some(vm.power), Trace::Absent)
            }
        })
    }
}
