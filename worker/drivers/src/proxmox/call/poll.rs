//! Following a task to its end, and past it where the task ends before the work does.

use std::time::Duration;

use vmjobs_engine::{Call, Completion, Fault, Progress};
use vmjobs_schemas::{Code, Failure};

use super::{Writer, probe::Trace};
use crate::proxmox::{
    client::{Task, only_stays_staged, task_fault},
    model::{Step, Write},
};

/// How long a node gets to start a VM again after a reboot has shut it down.
const START_PATIENCE: Duration = Duration::from_secs(300);
/// The exit status of a task that was killed, or whose node crashed.
const KILLED: &str = "unexpected status";

impl Writer<'_> {
    pub async fn poll(&self, step: &Step, upid: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        let unreadable =
            || Failure::new(Code::PlatformError, "Proxmox answered with something that is no task id");
        let task = Task::parse(upid).ok_or_else(unreadable)?;
        let exit = match self.client.exit_status(&task).await {
            Ok(Some(exit)) => exit,
            Ok(None) => return Ok(Progress::Running),
            Err(Fault::Permanent(failure)) if failure.message.contains("no such task") => KILLED.to_owned(),
            Err(fault) => return Err(fault),
        };
        // Boxed, or each of the many polls that find the task running would have room for all this.
        Box::pin(self.after_exit(step, &task, exit, call)).await
    }

    async fn after_exit(
        &self,
        step: &Step,
        task: &Task,
        exit: String,
        call: &Call<'_>,
    ) -> Result<Progress, Fault> {
        if exit == KILLED {
            return self.after_kill(step, call).await;
        }
        if !Task::is_success(&exit) {
            return self.after_failure(step, task, exit, call).await;
        }
        Ok(match self.after_success(step, task, call).await? {
            Progress::Done(_) if exit != "OK" => warned(self.with_log(task, exit, "WARN").await),
            progress => progress,
        })
    }

    async fn after_success(&self, step: &Step, task: &Task, call: &Call<'_>) -> Result<Progress, Fault> {
        let failed = |code, message: &str| Progress::Failed(Failure::new(code, message).into());
        if task.kind.starts_with("ha") {
            return self.await_ha_manager(step, call).await;
        }
        match &step.write {
            write if write.makes_vm() => {
                let target =
                    if let Write::Clone { target, .. } = &step.write { target.as_ref() } else { None };
                self.directory.expect_on(step.id, target.unwrap_or(&step.node));
                // A task found by searching may be another client's, which won the id.
                let lost =
                    Failure::new(Code::AlreadyExists, format_args!("another VM took the id {}", step.id));
                Ok(match self.trace(step, call).await? {
                    Trace::Overtaken => Progress::Failed(Fault::Stale(lost)),
                    _ => Progress::DONE,
                })
            }
            // The task ends once the VM is down, and the node then starts it.
            Write::Reboot { timeout, .. } => Ok(match self.directory.by_id(self.client, step.id).await? {
                Some(vm) if vm.is_up() => Progress::DONE,
                Some(_) if call.elapsed < Duration::from_secs(*timeout) + START_PATIENCE => Progress::Running,
                _ => failed(Code::TaskFailed, "the VM shut down, and its node did not start it again"),
            }),
            Write::Migrate { target, .. } => {
                self.directory.expect_on(step.id, target);
                Ok(Progress::DONE)
            }
            _ => Ok(Progress::DONE),
        }
    }

    /// The task only filed a request, so the VM itself is watched.
    async fn await_ha_manager(&self, step: &Step, call: &Call<'_>) -> Result<Progress, Fault> {
        let failed = |message: String| Ok(Progress::Failed(Failure::new(Code::TaskFailed, message).into()));
        let Some(vm) = self.directory.by_id(self.client, step.id).await?.filter(|vm| step.is_for(vm)) else {
            return failed(format!("VM {} was deleted while the HA manager had it", step.id));
        };
        if self.trace_in(step, &vm, call).await? == Trace::Shown {
            return Ok(Progress::DONE);
        }
        if vm.ha.as_deref() == Some("error") {
            return failed(format!("the HA manager has put VM {} in the error state", step.id));
        }
        if matches!(step.write, Write::Migrate { .. }) && vm.node == step.node {
            for task in self.tasks_since(step).await?.iter().filter(|task| task.kind == "qmigrate") {
                if let Some(exit) =
                    self.client.exit_status(task).await?.filter(|exit| !Task::is_success(exit))
                {
                    return failed(self.with_log(task, exit, "ERROR").await);
                }
            }
        }
        Ok(Progress::Running)
    }

    async fn after_failure(
        &self,
        step: &Step,
        task: &Task,
        exit: String,
        call: &Call<'_>,
    ) -> Result<Progress, Fault> {
        let fault = match &step.write {
            Write::Configure { edit, .. } if only_stays_staged(&exit, |key| edit.names(key)) => {
                return Ok(warned(exit));
            }
            Write::Start if exit.contains("already running") => return Ok(Progress::DONE),
            // QEMU's reason is only in the log.
            Write::Start if exit.contains("QEMU exited") => {
                Failure::new(Code::TaskFailed, self.with_log(task, exit, "").await).into()
            }
            Write::Snapshot { .. } | Write::DeleteSnapshot { .. } | Write::DeleteBackup { .. }
                if self.trace(step, call).await? == Trace::Shown =>
            {
                return Ok(Progress::DONE);
            }
            Write::Backup { .. } if exit == "job errors" => {
                Failure::new(Code::TaskFailed, self.with_log(task, exit, "ERROR").await).into()
            }
            // Its exit status is only "migration aborted", and its log may quote errors of any kind.
            Write::Migrate { .. } if exit.starts_with("migration ") => {
                Failure::new(Code::TaskFailed, self.with_log(task, exit, "ERROR").await).into()
            }
            _ if self.misses_new_file(step, task, &exit).await? => {
                Fault::Busy(Failure::new(Code::Busy, exit), None)
            }
            _ => task_fault(&exit),
        };
        Ok(Progress::Failed(fault))
    }

    /// The task cannot say how far it got, so the VM has to.
    async fn after_kill(&self, step: &Step, call: &Call<'_>) -> Result<Progress, Fault> {
        let killed =
            |code, advice: &str| Failure::new(code, format_args!("the task ended with no status{advice}"));
        Ok(Progress::Failed(match self.trace(step, call).await? {
            Trace::Shown => return Ok(warned(killed(Code::TaskFailed, ", but its work is done").message)),
            Trace::Traceless => {
                Fault::Unanswered(killed(Code::Unanswered, "; see its log and the guest's uptime"))
            }
            Trace::Unfinished => killed(
                Code::TaskFailed,
                &format!(", and left VM {} locked; only root can unlock it", step.id),
            )
            .into(),
            Trace::Absent | Trace::Overtaken => Fault::Stale(killed(Code::TaskFailed, "")),
        }))
    }

    /// The exit status, with the lines of the log that explain it if they can be had.
    async fn with_log(&self, task: &Task, exit: String, marked: &str) -> String {
        let log = self.client.task_log(task, 5000).await.unwrap_or_default();
        let lines: Vec<_> =
            log.into_iter().filter(|line| line.contains(marked) && !line.starts_with("TASK ")).collect();
        if lines.is_empty() { exit } else { format!("{exit}: {}", lines[..lines.len().min(5)].join("; ")) }
    }
}

fn warned(warning: String) -> Progress {
    Progress::Done(Completion { warning: Some(warning), ..Completion::default() })
}
