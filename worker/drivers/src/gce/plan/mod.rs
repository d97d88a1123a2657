//! From a job and an observation to a list of writes. Nothing here does I/O.

mod create;
mod disks;
mod draft;
mod nics;
mod replace;
mod snapshots;
mod update;
mod wanted;

use vmjobs_engine::{Plan, Request};
use vmjobs_schemas::{Action, Code, Failure, Power};

use self::draft::Draft;
use super::{
    instance::text,
    observe::Observed,
    place::Place,
    steps::{Collection, Step, Write},
};
use crate::common::Stop;

pub fn plan(request: &Request<'_, Step>, observed: &Observed, place: &Place) -> Result<Plan<Step>, Failure> {
    let Some(instance) = &observed.instance else { return create::plan(request, observed, place) };
    let (raw, name) = (&instance.raw, instance.name());
    let sets = observed.snapshots.as_deref().unwrap_or_default();
    let mut draft = Draft::new(request, place, instance.clone());
    match (request.action, draft.power()) {
        (Action::Delete, _) if raw["deletionProtection"] == true => {
            let message =
                format!("{name} is protected from deletion; set `gce.deletion_protection: false` first");
            return Err(Failure::new(Code::InvalidState, message));
        }
        (Action::Delete, power) => {
            // By its id, so that a late request cannot hit a newer instance of this name.
            let write = Write::Delete { collection: Collection::Instances, name: text(raw, "id").into() };
            draft.push(write, "delete").interrupts = power != Power::Stopped;
        }
        (Action::Update, _) => update::plan(&mut draft, observed)?,
        (Action::Rebuild, _) => replace::rebuild(&mut draft, observed)?,
        (Action::Snapshot | Action::DeleteSnapshot, _) => snapshots::take_and_prune(&mut draft, sets)?,
        (Action::Rollback, _) => replace::roll_back(&mut draft, sets)?,
        (Action::Start, _) | (Action::Resume, Power::Paused | Power::Running) => draft.start(),
        (Action::Stop, _) => draft.stop(Stop::ForGood)?,
        // Google has no gentle reboot. If the job is planning again, the stop is behind it.
        (Action::Reboot, _) if request.stopped => {}
        (Action::Reboot, Power::Running) => draft.stop(Stop::UntilDone)?,
        (Action::Reset, Power::Running) => draft.push(Write::Reset, "reset").interrupts = true,
        (Action::Pause, Power::Paused) => {}
        (Action::Pause, Power::Running) => {
            let write = Write::Suspend { discard_local_ssd: draft.local_ssd_choice()? };
            draft
                .change(write, "suspend", |instance| instance.raw["status"] = "SUSPENDED".into())
                .interrupts = true;
        }
        (action, power) => {
            return Err(Failure::new(
                Code::InvalidState,
                format_args!("cannot {action} {name}: it is {power}"),
            ));
        }
    }
    draft.finish(raw)
}
