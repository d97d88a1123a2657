//! A whole job, with each step predicted in place of being sent. A dry run is only this. Every other job does it
//! first, so that whatever can be refused is refused before the first write.

use vmjobs_schemas::{Action, Failure, Job, Power, WaitFor};

use super::{Break, Decider, Round};
use crate::{
    driver::{Observation, Platform, View},
    record::Record,
};

/// The record and the VM as they would be at the end of a job whose `first` steps are these.
pub(crate) fn rehearse(
    platform: &dyn Platform,
    job: &Job,
    mut record: Record,
    seen: &Observation,
    first: Option<Round>,
) -> Result<(Record, Option<View>), Failure> {
    let (mut next, mut last) = (first, None);
    while let Some(Round { entries, predicted }) = next.take() {
        entries.into_iter().for_each(|entry| record.complete(entry));
        let (record, seen) = (&mut record, &*last.insert(predicted));
        match (Decider { platform, job, record, seen, wanted_power: None, rehearsing: true }).decide() {
            Ok(()) => {}
            Err(Break::Send(round)) => next = Some(*round),
            Err(Break::Fail(failure) | Break::CannotStart(failure)) => return Err(failure),
        }
    }
    let view = last.map_or_else(|| seen.view.clone(), |predicted| predicted.view);
    view.iter().try_for_each(|view| check_wait_can_end(job, view))?;
    if record.vm_is_new() && job.checks().is_some() && view.as_ref().is_some_and(|view| !view.is_in_use()) {
        return Err(Failure::invalid("verify", "the job leaves the VM stopped; add `power: running`"));
    }
    Ok((record, view))
}

fn check_wait_can_end(job: &Job, view: &View) -> Result<(), Failure> {
    let Some(condition) = job.params.wait_for.filter(|_| job.action != Action::Delete) else { return Ok(()) };
    // A `read` may be waiting for somebody else to start it.
    if view.resource.power == Some(Power::Stopped) && job.action != Action::Read {
        return Err(Failure::invalid(
            "params.wait_for",
            "the job leaves the VM stopped; add `power: running`",
        ));
    }
    match view.no_address.as_ref().filter(|_| condition == WaitFor::Address) {
        Some(reason) => Err(Failure::invalid("params.wait_for", reason)),
        None => Ok(()),
    }
}
