//! Which owner a VM has, and what an owner's job may ask for. Nothing here does I/O.

use std::time::Duration;

use vmjobs_schemas::{Code, Failure, Job, Outcome, Patch, Spec};

/// The labels by which a target's VMs have owners. With no `owner_label`, a job that names an owner is refused.
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    /// Its value is the VM's owner.
    pub owner_label: Option<String>,
    /// While a VM has one of these, its owner may only read it.
    pub suspend_labels: Vec<String>,
}

/// For this long an owner's guest can keep the provider's jobs for it waiting.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(crate) static NO_TENANCY: Tenancy = Tenancy { owner_label: None, suspend_labels: Vec::new() };

impl Tenancy {
    /// A job that may make a VM gives it its owner's label.
    pub(crate) fn labelled(&self, mut job: Job) -> Job {
        if let (Some(label), Some(owner), true) = (&self.owner_label, job.owner.clone(), job.may_make_vm()) {
            let mut spec = job.spec_or_empty().clone();
            let mut labels = spec.labels().cloned().unwrap_or_default();
            labels.entry(label.clone()).or_insert(Patch::Value(owner.to_string()));
            if copies_a_snapshot(&job) {
                for name in &self.suspend_labels {
                    labels.entry(name.clone()).or_insert(Patch::Null);
                }
            }
            match &mut spec {
                Spec::Vm(spec) => spec.labels = labels,
                Spec::Pool(spec) if spec.labels != Patch::Null => spec.labels = labels.into(),
                _ => {}
            }
            job.spec = Some(spec);
        }
        job
    }

    /// Refuses an owner's job that this target cannot keep to its owner, or that would write a label of these.
    pub(crate) fn admits(&self, job: &Job) -> Result<(), Failure> {
        let Some(owner) = &job.owner else { return Ok(()) };
        let Some(label) = &self.owner_label else {
            return Err(Failure::unsupported("owner", format_args!("{} has no `owner_label`", job.target)));
        };
        if job.params.timeout.is_some_and(|timeout| timeout.0 > LONGEST_TIMEOUT) {
            return Err(Failure::invalid("params.timeout", "an owner's job may wait for 10m at most"));
        }
        if job.checks().is_some_and(|checks| checks.timeout() + checks.soak() > LONGEST_TIMEOUT) {
            return Err(Failure::invalid("verify", "an owner's job may wait for 10m at most"));
        }
        let spec = job.spec_or_empty();
        let keeps_owner = match label_in(spec, label) {
            Some(given) => given.value().is_some_and(|it| it == owner.as_str()),
            None => !job.may_make_vm() && spec.pool().labels != Patch::Null,
        };
        let is_barred = |given: &Patch<String>| *given != Patch::Null || !copies_a_snapshot(job);
        let suspends = self.suspend_labels.iter().find(|name| label_in(spec, name).is_some_and(is_barred));
        match suspends.or((!keeps_owner).then_some(label)) {
            Some(name) => Err(Failure::new(
                Code::Forbidden,
                format_args!("spec.labels.{name}: an owner's job may not write this label"),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn owner_of<'s>(&self, state: &'s Spec) -> Option<&'s str> {
        label_in(state, self.owner_label.as_ref()?)?.value().map(String::as_str)
    }

    /// `vm` is the job's own or its source, as the job spells it.
    pub(crate) fn refuse_if_suspended(&self, vm: &str, state: &Spec) -> Result<(), Failure> {
        match self.suspend_labels.iter().find(|name| label_in(state, name).is_some()) {
            Some(name) => Err(Failure::new(
                Code::Suspended,
                format_args!("{vm} has the label `{name}`, so it can only be read"),
            )),
            None => Ok(()),
        }
    }
}

fn label_in<'s>(spec: &'s Spec, name: &str) -> Option<&'s Patch<String>> {
    spec.labels()?.get(name)
}

/// The copy has the labels of that time, which may be of another owner or of a suspension that is over.
pub(crate) fn copies_a_snapshot(job: &Job) -> bool {
    job.makes_vm() && (job.params.snapshot.is_some() || job.params.backup.is_some())
}

/// These errors name the VMs that are in the way, which may be another owner's.
pub(crate) fn hide_others(outcome: &mut Outcome) {
    for failure in [&mut outcome.error, &mut outcome.first_error].into_iter().flatten() {
        match failure.code {
            Code::AmbiguousVm => failure.message = "a name fits more than one VM; give the id".into(),
            Code::AlreadyExists if !failure.message.starts_with("params.snapshot") => {
                failure.message = "the name or id is taken".into();
            }
            _ => {}
        }
    }
}
