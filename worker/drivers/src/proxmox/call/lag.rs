//! Where a node lags behind a task that has ended: in cleaning up after a stop, and in seeing a new file.

use std::time::Duration;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::Writer;
use crate::proxmox::{
    client::{History, Task, TaskFilter},
    model::Step,
};

/// Linux keeps what it knows of a folder on NFS for up to a minute.
const NEW_FILE_PATIENCE_S: i64 = 90;
const MISSING_FILE: [&str; 3] =
    ["does not exist", "No such file or directory", "Could not determine current size"];

impl Writer<'_> {
    /// When QEMU exits, the node runs a cleanup that no call shows. If that finds the VM running again, it holds the
    /// VM's lock for 30 seconds, so a start has to let it go first.
    pub(super) fn await_cleanup(&self, history: &History) -> Result<(), Fault> {
        let stops = history.tasks.iter().filter(|task| matches!(&*task.kind, "qmshutdown" | "qmstop"));
        let stopped = stops.filter_map(|task| Some(task.end.as_ref()?.0)).max();
        let ago = history.now.zip(stopped).and_then(|(now, then)| u64::try_from(now.checked_sub(then)?).ok());
        let left = ago.map(|ago| self.start_delay.saturating_sub(Duration::from_secs(ago)));
        match left.filter(|left| !left.is_zero()) {
            Some(left) => Err(Fault::Busy(
                Failure::new(Code::Busy, "the node is cleaning up after the stop"),
                Some(left),
            )),
            None => Ok(()),
        }
    }

    /// Whether `task` may have failed only because its node does not yet see a file that another node has just made.
    ///
    /// A clone is filed under its source, so a new VM has no older task. The first failure is one, which ends the wait.
    pub(super) async fn misses_new_file(&self, step: &Step, task: &Task, exit: &str) -> Result<bool, Fault> {
        let names_own_file = exit.contains(&format!("{0}/vm-{0}-", step.id));
        if !names_own_file || !MISSING_FILE.iter().any(|words| exit.contains(words)) {
            return Ok(false);
        }
        let tasks = self.client.tasks(&step.node, TaskFilter::of_vm(step.id)).await?;
        let mut own = tasks.iter().take_while(|earlier| earlier.kind != "qmdestroy");
        Ok(own.all(|earlier| {
            matches!(&*earlier.kind, "qmconfig" | "resize" | "qmstart")
                && task.started.saturating_sub(earlier.started) < NEW_FILE_PATIENCE_S
        }))
    }
}
