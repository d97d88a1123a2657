//! Running a task: its file lock, its duration, its effect and its log.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::Value;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use super::{
    Sim,
    error::{ApiError, Result, die},
    model::cluster::{Cluster, VmRef},
};
use crate::OpenEffect;

/// Fail a held task with this text to have it die as in a node crash: it cleans up nothing, so the
/// `lock` that it set stays.
pub const KILLED: &str = "unexpected status";

impl ApiError {
    pub(super) fn is_kill(&self) -> bool {
        self.message.trim_end() == KILLED
    }
}

/// A running task, as its own code sees it.
pub(super) struct Task {
    pub sim: Arc<Sim>,
    pub vm: VmRef,
    pub user: String,
    kind: &'static str,
    pid: u32,
    abort: CancellationToken,
}

impl Sim {
    /// Starts a task and returns its UPID. A task that never has to wait is over by then.
    pub(super) fn fork<F>(
        self: &Arc<Self>,
        kind: &'static str,
        vm: &VmRef,
        user: &str,
        body: impl FnOnce(Task) -> F,
    ) -> String
    where
        F: Future<Output = Result> + Send + 'static,
    {
        let abort = CancellationToken::new();
        let (pid, upid) = {
            let mut cluster = self.cluster();
            let now = cluster.now();
            cluster.history(&vm.node).start(kind, &vm.node, vm.id, user, now, abort.clone())
        };
        let body = body(Task { sim: self.clone(), vm: vm.clone(), user: user.to_owned(), kind, pid, abort });
        let (sim, node) = (self.clone(), vm.node.clone());
        let mut run = Box::pin(async move {
            let outcome = body.await;
            let mut cluster = sim.cluster();
            let now = cluster.now();
            cluster.history(&node).finish(pid, outcome, now, sim.options.task_history);
        });
        if run.as_mut().now_or_never().is_none() {
            tokio::spawn(run);
        }
        upid
    }

    /// Takes a VM's file lock alone.
    pub(super) async fn lock_file(&self, id: u32, patience: Duration) -> Result<OwnedRwLockWriteGuard<()>> {
        let lock = self.cluster().file_lock(id);
        tokio::time::timeout(patience, lock.write_owned()).await.map_err(|_| lock_timeout(id))
    }

    /// Takes a VM's file lock together with other readers.
    pub(super) async fn share_file(&self, id: u32, patience: Duration) -> Result<OwnedRwLockReadGuard<()>> {
        let lock = self.cluster().file_lock(id);
        tokio::time::timeout(patience, lock.read_owned()).await.map_err(|_| lock_timeout(id))
    }

    pub(super) fn open_effect(&self, vm: &VmRef, kind: &str, detail: Value) -> OpenEffect {
        let name = self.cluster().vms.get(&vm.id).map(|found| found.name()).unwrap_or_default();
        self.controls.effects.open(vm.id, &name, kind, detail)
    }

    /// Makes a change and ends its effect in one step, so that no client sees one without the other.
    pub(super) fn commit<T>(
        &self,
        effect: OpenEffect,
        change: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        let mut cluster = self.cluster();
        let outcome = change(&mut cluster);
        match &outcome {
            Ok(_) => effect.end(),
            Err(error) => effect.fail(error.exit_status()),
        }
        outcome
    }
}

fn lock_timeout(id: u32) -> ApiError {
    ApiError::failure(format_args!("can't lock file '/var/lock/qemu-server/lock-{id}.conf' - got timeout"))
}

impl Task {
    pub async fn lock_file(&self) -> Result<OwnedRwLockWriteGuard<()>> {
        self.sim.lock_file(self.vm.id, self.sim.options.lock_timeout).await
    }

    pub fn log(&self, line: impl Display) {
        self.sim.cluster().history(&self.vm.node).log(self.pid, line.to_string());
    }

    pub fn effect(&self, kind: &str, detail: Value) -> OpenEffect {
        self.sim.open_effect(&self.vm, kind, detail)
    }

    /// Spends the task's running time with `effect` open, then makes the change.
    pub async fn perform<T>(
        &self,
        effect: OpenEffect,
        change: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        let worked = self.work().await;
        self.sim.commit(effect, |cluster| worked.and_then(|()| change(cluster)))
    }

    /// Spends the task's running time. Fails if a test says so, or a client aborts the task.
    pub async fn work(&self) -> Result {
        let turn = self.sim.controls.tasks.begin(self.kind);
        self.unless_aborted(turn.wait()).await?.map_err(ApiError::failure)?;
        let mut cluster = self.sim.cluster();
        if let Some(warning) = cluster.next_warning.take() {
            cluster.history(&self.vm.node).log(self.pid, format!("WARN: {warning}"));
        }
        Ok(())
    }

    /// A moment at which a test can hold the task.
    pub async fn checkpoint(&self, name: &str) -> Result {
        self.unless_aborted(self.sim.controls.tasks.checkpoint(name).wait()).await?.map_err(ApiError::failure)
    }

    pub async fn unless_aborted<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        match self.abort.run_until_cancelled(wait).await {
            Some(value) => Ok(value),
            None => die!("received interrupt"),
        }
    }

    /// Runs `undo` if the task failed and lived to clean up.
    pub fn clean_up_after(&self, outcome: Result, undo: impl FnOnce(&mut Cluster) -> Result) -> Result {
        if outcome.as_ref().is_err_and(|error| !error.is_kill()) {
            undo(&mut self.sim.cluster())?;
        }
        outcome
    }
}
