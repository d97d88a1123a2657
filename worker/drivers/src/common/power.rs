//! A VM's power, in states and in plans.

use vmjobs_engine::Planned;
use vmjobs_schemas::{Power, spec::WantedPower};

/// The `power` of a state. A spec cannot ask for a paused VM, so there it is left out.
pub fn power_in_state(power: Power) -> Option<WantedPower> {
    match power {
        Power::Running => Some(WantedPower::Running),
        Power::Stopped => Some(WantedPower::Stopped),
        Power::Paused | Power::Unknown => None,
    }
}

/// What follows a stop.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    ForGood,
    /// The engine starts the VM again, however the job ends.
    UntilDone,
}

impl Stop {
    /// Marks `planned` as this kind of stop. One that `start` will undo is no change to report.
    pub fn mark<S>(self, planned: &mut Planned<S>, start: S) {
        planned.interrupts = true;
        if self == Self::UntilDone {
            planned.changes.clear();
            planned.restart = Some(start);
        }
    }
}
