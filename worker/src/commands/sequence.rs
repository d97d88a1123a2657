//! What the jobs that `apply` runs mean for those after them. For submitted jobs, Redis keeps the same rules.

use std::{collections::BTreeMap, sync::Arc};

use vmjobs_engine::{Identity, MemoryJournal, Platform, identify};
use vmjobs_schemas::{Code, Failure, Job, Key, Outcome, Status, TargetName};

#[derive(Default)]
pub struct Sequence<'a> {
    /// For each job that may do harm after a wait, the VM that it is meant for.
    pins: BTreeMap<&'a Key, (&'a Job, Option<Identity>)>,
    /// The jobs that have not succeeded, and their VMs where they saw them.
    unsuccessful: Vec<(&'a Job, Status, Option<Identity>)>,
}

impl<'a> Sequence<'a> {
    /// Looks for the VMs of the jobs that have to wait, which are all but the first.
    pub async fn begin(jobs: &'a [Job], platforms: &BTreeMap<TargetName, Arc<dyn Platform>>) -> Self {
        let (mut sequence, mut unreachable) = (Self::default(), Vec::new());
        for job in jobs.iter().skip(1).filter(|job| job.may_do_harm() && job.expect.uid.is_none()) {
            if unreachable.contains(&&job.target) {
                continue;
            }
            // The job itself reports a fault, if that lasts.
            match identify(&*platforms[&job.target], job).await {
                Ok(vm) => drop(sequence.pins.insert(&job.key, (job, vm))),
                Err(fault) if fault.failure().code == Code::Unreachable => unreachable.push(&job.target),
                Err(_) => {}
            }
        }
        sequence
    }

    pub fn journal(&mut self, job: &Job) -> MemoryJournal {
        self.pins.remove(&job.key).map(|(_, vm)| MemoryJournal::meant_for(vm)).unwrap_or_default()
    }

    /// Why a job must not run.
    pub fn held_back(&self, job: &Job) -> Option<Failure> {
        self.unsuccessful.iter().find_map(|(earlier, status, vm)| {
            // Where the earlier job never saw its VM, an id may belong to its name.
            let may_be_alias = match vm {
                Some(vm) => vm.is_spelled(job.subject()),
                None => earlier.spells_an_id() != job.spells_an_id(),
            };
            let same_vm =
                earlier.target == job.target && (earlier.subject() == job.subject() || may_be_alias);
            let holds_the_vm = *status == Status::InDoubt && !job.only_reads();
            let was_its_backup = earlier.takes_snapshot() && job.destroys_data();
            (same_vm && (holds_the_vm || was_its_backup) || job.after.contains(&earlier.key)).then(|| {
                Failure::new(Code::DependencyFailed, format_args!("job `{}` ended {status}", earlier.key))
            })
        })
    }

    /// Later jobs are meant for a VM that this one has made, or has brought to their name.
    pub fn ended(&mut self, job: &'a Job, status: Status, outcome: &Outcome, journal: &MemoryJournal) {
        let vm = outcome.resource.as_ref().map(Identity::of);
        if let Some(vm) = vm.as_ref().filter(|_| outcome.changed && !job.only_reads()) {
            let found = journal.found().filter(|found| found.uid == vm.uid);
            let is_new =
                |subject| vm.is_spelled(subject) && !found.as_ref().is_some_and(|it| it.is_spelled(subject));
            for (later, pin) in self.pins.values_mut() {
                // An id that the platform chose is no reason to leave the VM that had it before.
                let was_asked_for = [Some(job.subject()), job.alias()].contains(&Some(later.subject()));
                if later.target == job.target && is_new(later.subject()) && (was_asked_for || pin.is_none()) {
                    *pin = Some(vm.clone());
                }
            }
        }
        if status != Status::Succeeded {
            self.unsuccessful.push((job, status, vm));
        }
    }
}
