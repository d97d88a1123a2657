//! The phases in which a worker is killed, and how today's journal shows each. Only the recorder uses this,
//! so a release that changes the journal brings it up to date before it records.

use serde_json::Value;

use crate::conformance::Mishap::{self, *};

/// A moment between the sending of one write and the sending of the next.
pub struct Phase {
    /// Reads as a sentence with the write's summary after it.
    pub name: &'static str,
    /// What has to go wrong with the write to get there.
    pub mishap: Option<Mishap>,
    pub shows_in: fn(&Value) -> bool,
}

/// A driver that gets fewer samples than there are phases gets the first that it can reach.
pub const PHASES: [Phase; 17] = [
    phase("failing with a start owed, after a refusal of", Some(Refusal), |it| {
        is_ending(it) && owes_a_start(it)
    }),
    phase("about to plan for the new VM, after", None, |it| {
        has_no_plan(it) && has_work(it) && has_created(it)
    }),
    phase("stopped with more to do, after", None, |it| is_idle(it) && owes_a_start(it) && has_work(it)),
    phase("following the task of", None, |it| it["intent"]["task"].is_string()),
    phase("answered and not journaled:", Some(CrashAfterCall), |it| !is_idle(it)),
    phase("resending", Some(CrashBeforeCall), |it| it["resending"] == true && !is_idle(it)),
    phase("starting again, after", None, |it| is_starting(it) && !is_idle(it)),
    phase("between steps, after", None, |it| is_idle(it) && !has_no_plan(it)),
    phase("in wait_for, after", None, |it| it["wait_until"].is_string()),
    phase("cancelled unawares with a start owed, during", Some(Cancel), |it| {
        is_idle(it) && owes_a_start(it) && has_work(it)
    }),
    phase("cancelled and starting again, after", Some(Cancel), |it| is_ending(it) && is_starting(it)),
    phase("owing only the start, after", None, |it| is_idle(it) && owes_a_start(it) && !has_work(it)),
    phase("done and not read back, after", None, |it| is_idle(it) && !owes_a_start(it) && !has_work(it)),
    phase("waiting out the lost reply to", Some(LostReply), |it| it["intent"]["settled"].is_string()),
    phase("waiting out the lost request to", Some(LateRequest), |it| it["intent"]["settled"].is_string()),
    phase("backing off from", Some(TransientError), |it| it["failed_attempts"] == 1),
    phase("journaled and not sent:", Some(CrashBeforeCall), |it| !is_idle(it)),
];

const fn phase(name: &'static str, mishap: Option<Mishap>, shows_in: fn(&Value) -> bool) -> Phase {
    Phase { name, mishap, shows_in }
}

impl Phase {
    /// Whether it is worth trying at a write after which an undisturbed run saved these journals.
    pub fn may_follow(&self, undisturbed: &[Value]) -> bool {
        match self.mishap {
            None => undisturbed.iter().any(self.shows_in),
            Some(Refusal | Cancel) => undisturbed.iter().any(owes_a_start),
            Some(_) => true,
        }
    }
}

fn is_idle(journal: &Value) -> bool {
    journal["intent"].is_null()
}

fn has_no_plan(journal: &Value) -> bool {
    journal["todo"][0].is_null()
}

fn has_work(journal: &Value) -> bool {
    !has_no_plan(journal) || journal["replan"] == true
}

fn has_created(journal: &Value) -> bool {
    journal["done"].as_array().into_iter().flatten().any(|step| step["creates"] == true)
}

fn owes_a_start(journal: &Value) -> bool {
    journal["restart"]["state"] == "owed"
}

fn is_starting(journal: &Value) -> bool {
    journal["restart"]["state"] == "underway"
}

fn is_ending(journal: &Value) -> bool {
    !journal["ending"].is_null()
}
