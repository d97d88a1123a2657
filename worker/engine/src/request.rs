//! What is asked of a plan, and the parts of planning that every platform shares.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;
use vmjobs_schemas::{Action, Code, Failure, Job, Params};

/// What to plan.
#[derive(Debug)]
pub struct Request<'a, S> {
    /// The job.
    pub job: &'a Job,
    /// The job's action as it applies now. It is never `read` or `ensure`; `create` and `clone` come
    /// only while there is no VM, and become `update` once the job has made it. For every other
    /// action but `restore`, the VM exists.
    pub action: Action,
    /// The steps that this job has completed.
    pub done: &'a [S],
    /// Whether this job made the VM. Then nobody is using it yet, and it may be restarted freely.
    pub created: bool,
    /// Whether this job has stopped the VM, which the engine will start again.
    pub stopped: bool,
    /// Whether a completed step reported [`reboot_required`](crate::Completion::reboot_required).
    pub reboot_required: bool,
    /// See [`Call::marker`](crate::Call::marker).
    pub marker: Uuid,
    /// When the job began. It is the same in every round.
    pub started: Timestamp,
}

impl<'a, S> Request<'a, S> {
    /// The first round of planning for `job`, with `action` already resolved.
    pub fn first(job: &'a Job, action: Action) -> Self {
        Self {
            job,
            action,
            done: &[],
            created: false,
            stopped: false,
            reboot_required: false,
            marker: Uuid::new_v4(),
            started: Timestamp::now(),
        }
    }

    pub(crate) fn with_done<'b, T>(&self, done: &'b [T]) -> Request<'b, T>
    where
        'a: 'b,
    {
        let Self { job, action, created, stopped, reboot_required, marker, started, .. } = *self;
        Request { job, action, done, created, stopped, reboot_required, marker, started }
    }

    /// Whether a change of spec may stop or restart the VM.
    pub fn may_restart(&self) -> bool {
        self.created || self.job.disruption == vmjobs_schemas::Disruption::Restart
    }

    /// How long the guest gets to shut down.
    pub fn shutdown_timeout(&self) -> Duration {
        self.job.params.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0)
    }

    /// The snapshot that the job names, or one made from its prefix that no other job will choose.
    pub fn snapshot_name(&self) -> String {
        let params = &self.job.params;
        params.snapshot.clone().unwrap_or_else(|| {
            let prefix = params.prefix.as_deref().unwrap_or_default();
            format!("{prefix}{}-{:04x}", self.started.strftime("%Y%m%d-%H%M%S"), self.marker.as_fields().1)
        })
    }

    /// Which of the VM's snapshots, given oldest first, to delete. For `snapshot`, the new one counts
    /// toward `keep`, whether or not it is among them yet.
    pub fn snapshots_to_delete<'s>(&self, oldest_first: impl IntoIterator<Item = &'s str>) -> Vec<&'s str> {
        let params = &self.job.params;
        let taking = (self.action == Action::Snapshot).then(|| self.snapshot_name());
        let others = oldest_first.into_iter().filter(|name| Some(*name) != taking.as_deref());
        let (Some(prefix), Some(keep)) = (&params.prefix, params.keep) else {
            return others.filter(|name| Some(*name) == params.snapshot.as_deref()).collect();
        };
        let mut matching: Vec<_> = others.filter(|name| name.starts_with(prefix)).collect();
        let keep = (keep as usize).saturating_sub(taking.is_some().into());
        matching.truncate(matching.len().saturating_sub(keep));
        matching
    }
}

/// The node that `params` names, or else the one with the most free memory that it does not exclude.
pub fn choose_node<'a>(
    params: &Params,
    free_memory: impl IntoIterator<Item = (&'a str, u64)>,
) -> Result<&'a str, Failure> {
    let allowed = |name: &str| match &params.node {
        Some(named) => named == name,
        None => !params.exclude_nodes.iter().any(|excluded| excluded == name),
    };
    let best = free_memory.into_iter().filter(|(name, _)| allowed(name)).max_by_key(|(_, free)| *free);
    best.map(|(name, _)| name).ok_or_else(|| match &params.node {
        Some(named) => {
            Failure::new(Code::NotFound, format_args!("params.node: `{named}` is not an available node"))
        }
        None => Failure::new(Code::NotFound, "no node is available outside `exclude_nodes`"),
    })
}
