//! What each action means.

use vmjobs_schemas::{Action, Code, Failure, Power};

use super::{Decider, Flow, arguments, guard};
use crate::driver::{Op, OpKind, PowerOp};

impl Decider<'_> {
    pub(super) fn follow_recipe(&mut self) -> Flow {
        guard::check_expectations(self.job, self.record, self.seen.view.as_ref())?;
        match self.job.action {
            _ if self.job.may_make_vm() => {
                self.create()?;
                self.apply_spec()?;
            }
            Action::Update => self.apply_spec()?,
            Action::Rebuild => {
                self.replace_boot_disk()?;
                self.apply_spec()?;
            }
            Action::Delete => return self.delete(),
            Action::Read => self.vm().map(drop)?,
            Action::Start => self.run()?,
            Action::Stop => self.stop()?,
            Action::Reboot => self.restart(PowerOp::Reboot { timeout: self.shutdown_timeout() })?,
            Action::Reset => self.restart(PowerOp::Reset)?,
            Action::Pause => self.pause()?,
            Action::Resume => self.resume()?,
            Action::Snapshot => {
                self.take_snapshot()?;
                self.delete_snapshots()?;
            }
            Action::Rollback | Action::RestoreBackup => {
                match arguments::restoration(self.job) {
                    Some(restoration) => self.restore_backup(restoration)?,
                    None => self.roll_back()?,
                }
                self.keep_labels()?;
                self.keep_fields()?;
                self.stop_for_what_is_staged()?;
                self.start_again()?;
            }
            Action::DeleteSnapshot => self.delete_snapshots()?,
            Action::Backup => {
                self.take_backup()?;
                self.delete_backups()?;
            }
            Action::DeleteBackup => self.delete_backups()?,
            Action::SetPassword => self.set_password()?,
            Action::MoveDisk => self.move_disk()?,
            Action::DeleteDisk => self.delete_disk()?,
            Action::Migrate => self.migrate()?,
            Action::Restore => self.undelete()?,
            action => return Err(Failure::unsupported("action", action).into()),
        }
        if !self.record.done.is_empty() && self.seen.view.is_some() {
            self.converge(Op::CleanUp)?;
        }
        Ok(self.check_keys_are_gone()?)
    }

    fn apply_spec(&mut self) -> Flow {
        self.vm()?;
        self.note_wanted_power()?;
        self.configure()?;
        self.stop_for_what_is_staged()?;
        self.reach_wanted_power()
    }

    fn create(&mut self) -> Flow {
        let (job, vm, record) = (self.job, self.job.subject(), &*self.record);
        let expects_a_vm = job.expect.uid.is_some() || job.expect.labels.values().any(Option::is_some);
        let was_ever_seen = record.pin.as_ref().is_some_and(|pin| pin.uid.is_some() || !record.made_vm);
        let is_another_id = |id: &str| job.params.id.as_deref().is_some_and(|wanted| wanted != id);
        let refuse = |code, message: String| Err(Failure::new(code, message).into());
        match &self.seen.view {
            Some(_) if record.made_vm => {}
            Some(view) if job.action == Action::Ensure && is_another_id(&view.resource.id) => {
                let message = format!("params.id: {vm} already exists, with id {}", view.resource.id);
                return refuse(Code::AlreadyExists, message);
            }
            Some(_) if job.action == Action::Ensure => return Ok(()),
            Some(view) => {
                return refuse(
                    Code::AlreadyExists,
                    format!("{vm} already exists, with id {}", view.resource.id),
                );
            }
            None if expects_a_vm => {
                return refuse(Code::PreconditionFailed, format!("expect: {vm} does not exist"));
            }
            None if was_ever_seen => return Ok(self.vm().map(drop)?),
            None if record.made_vm => return self.not_applied("vm", |entry| entry.op == OpKind::Create),
            None if job.params.from.is_some() && job.vm_spec().image.is_some() => {
                return Err(Failure::invalid("spec.image", "a clone's disks come from params.from").into());
            }
            None => {}
        }
        self.once(Op::Create(arguments::new_vm(job, record)))
    }

    fn replace_boot_disk(&mut self) -> Flow {
        self.vm()?;
        let disk = arguments::boot_disk(self.job);
        let disk = disk.ok_or_else(|| Failure::invalid("spec.image", "`rebuild` needs this"))?;
        self.note_wanted_power()?;
        self.once(Op::ReplaceBootDisk(disk))
    }

    fn delete(&mut self) -> Flow {
        let Some(view) = &self.seen.view else { return Ok(()) };
        if view.resource.power.is_some_and(|power| power != Power::Stopped) {
            if !self.job.params.force {
                let message =
                    format!("{} is running; stop it first, or set params.force", self.job.subject());
                return Err(Failure::new(Code::DisruptionNotAllowed, message).into());
            }
            if self.job.params.timeout.is_some() {
                self.stop()?;
            }
        }
        self.converge(Op::Delete(arguments::deletion(self.job)))
    }

    fn undelete(&mut self) -> Flow {
        let has_begun = self.record.has_done(|op| op == OpKind::Undelete);
        match &self.seen.view {
            Some(_) if !has_begun => return Ok(()),
            Some(_) => {}
            None if has_begun => return self.not_applied("vm", |entry| entry.op == OpKind::Undelete),
            None => {
                let message = format!("{} is not in the recycle bin", self.job.subject());
                let deleted =
                    self.platform.view_deleted(self.seen).ok_or(Failure::new(Code::NotFound, message))?;
                guard::check_expectations(self.job, self.record, Some(&deleted))?;
            }
        }
        self.once(Op::Undelete)
    }

    fn set_password(&mut self) -> Flow {
        let (view, user) = (self.vm()?, self.job.params.user.as_deref().unwrap_or_default());
        let why = match (self.power()?, view.agent) {
            _ if self.record.has_done(|op| op == OpKind::SetPassword) => return Ok(()),
            (Power::Running, Some(false)) => "its guest agent does not answer".into(),
            (Power::Running, _) => {
                let password = self.job.params.password.clone().unwrap_or_default();
                return self.once(Op::SetPassword { user, password: &password });
            }
            (power, _) => format!("it is {power}"),
        };
        Err(Failure::new(
            Code::InvalidState,
            format_args!("cannot set a password in {}: {why}", self.job.subject()),
        )
        .into())
    }

    fn migrate(&mut self) -> Flow {
        let (node, migration) = (self.vm()?.resource.node.as_deref(), arguments::migration(self.job));
        self.once(Op::Migrate(migration))?;
        let left = self.record.before.as_ref().and_then(|before| before.node.as_deref());
        // A platform may have another name for the node than the job's.
        let has_arrived = self
            .ask(Op::Migrate(migration), |request| self.platform.took_effect(request, self.seen))?
            == Some(true);
        let has_moved =
            node.is_some_and(|node| (has_arrived || migration.placement.allows(node)) && Some(node) != left);
        // A journal of version 1 does not say where the VM was.
        let is_known = self.record.sent().any(|entry| entry.op == OpKind::Migrate && entry.unseen.is_empty());
        if has_moved || !is_known {
            Ok(())
        } else {
            self.not_applied("node", |entry| entry.op == OpKind::Migrate)
        }
    }
}
