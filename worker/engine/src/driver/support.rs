//! A field that the platform cannot honour is refused, never ignored.

use serde_json::Value;
use vmjobs_schemas::{Action, Failure, Include, Job, WaitFor};

/// What a driver can honour. The engine refuses the rest before any call.
#[derive(Debug)]
pub struct Support {
    /// The value of `driver` in the configuration.
    pub driver: &'static str,
    /// What its jobs are about.
    pub subject: Subject,
    /// Its actions.
    pub actions: &'static [Action],
    /// Dotted paths in the spec. Each covers all below it, and `*` stands for any one name.
    pub fields: &'static [&'static str],
    /// Names in `params`, apart from `timeout`, `wait_for`, `preserve` and `include`, which every driver has.
    pub params: &'static [&'static str],
    /// Paths of fields that only a new VM can be given, and that a state does not show. They are refused in an
    /// `update`, and never reach [`Op::Configure`](crate::Op::Configure).
    pub only_when_new: &'static [&'static str],
    /// Paths of fields that never read back. One is configured until a step has listed it as
    /// [`unseen`](crate::Planned::unseen), and is then taken on trust, unless a read shows that the VM
    /// [differs in](crate::View::differs_in) it.
    pub write_only: &'static [&'static str],
    /// Paths of fields that a running guest gets only at its next start, though no read shows them as staged.
    pub staged_unseen: &'static [&'static str],
    /// Whether a read can tell [if the guest agent answers](crate::View::agent).
    pub asks_agent: bool,
    /// Whether a read can tell [what a VM uses](crate::View::usage).
    pub reports_usage: bool,
    /// Whether it chooses VMs' nodes itself, and can [list](crate::Driver::nodes) them.
    pub has_nodes: bool,
}

/// What a driver's jobs are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Jobs give `vm`.
    Vm,
    /// Jobs give `pool`.
    Pool,
}

impl Support {
    /// Refuses a job that asks for anything that the driver does not have.
    pub fn admits(&self, job: &Job) -> Result<(), Failure> {
        let refuse = |path: &str| {
            Err(Failure::unsupported(path, format_args!("the {} driver does not support this", self.driver)))
        };
        match (self.subject, &job.pool) {
            (Subject::Vm, Some(_)) => return refuse("pool"),
            (Subject::Pool, None) => return refuse("vm"),
            _ => {}
        }
        if !self.actions.contains(&job.action) {
            return refuse(&format!("action `{}`", job.action));
        }
        let known = |name: &str| {
            matches!(name, "timeout" | "wait_for" | "preserve" | "include") || self.params.contains(&name)
        };
        if let Some(name) = job.params.given().iter().find(|name| !known(name)) {
            return refuse(&format!("params.{name}"));
        }
        self.admits_included(&job.params.include)?;
        if job.action == Action::Migrate && job.params.timeout.is_some() {
            return Err(Failure::unsupported("params.timeout", "a migration takes as long as it needs"));
        }
        let stops_nothing =
            matches!(job.action, Action::Start | Action::Resume | Action::Reset | Action::Read);
        if stops_nothing && job.params.timeout.is_some() && job.params.wait_for.is_none() {
            return Err(Failure::invalid(
                "params.timeout",
                "here it limits only `wait_for`, which is not given",
            ));
        }
        if self.subject == Subject::Pool && job.params.wait_for == Some(WaitFor::Address) {
            return Err(Failure::unsupported("params.wait_for", "a pool has no address; wait for `ready`"));
        }
        match job.spec.as_ref().and_then(|spec| self.first_unsupported(&spec.to_value(), &[])) {
            Some(path) => refuse(&format!("spec.{path}")),
            None => Ok(()),
        }
    }

    /// Whether a read can give this.
    pub fn includes(&self, what: Include) -> bool {
        match what {
            Include::Snapshots => self.actions.contains(&Action::Snapshot),
            Include::Backups => self.actions.contains(&Action::Backup),
            _ => self.reports_usage,
        }
    }

    /// Refuses what it cannot.
    pub fn admits_included(&self, include: &[Include]) -> Result<(), Failure> {
        include.iter().find(|what| !self.includes(**what)).map_or(Ok(()), |what| {
            Err(Failure::unsupported(
                "params.include",
                format_args!("the {} driver cannot read {what}", self.driver),
            ))
        })
    }

    /// Whether the field at `path`, or any below it, is supported.
    pub fn has_field(&self, path: &[&str]) -> bool {
        self.fields
            .iter()
            .any(|field| field.split('.').zip(path).all(|(part, name)| part == "*" || part == *name))
    }

    fn first_unsupported(&self, value: &Value, path: &[&str]) -> Option<String> {
        value.as_object()?.iter().find_map(|(name, inner)| {
            let path = [path, &[name.as_str()]].concat();
            if self.has_field(&path) { self.first_unsupported(inner, &path) } else { Some(path.join(".")) }
        })
    }
}
