//! Runs one vmjobs job against a platform, safely across crashes, and says truly what came of it.
//!
//! ```text
//! read → decide → for each step: prepare, journal the intent, send, journal the task, poll, journal it done
//!   ↑___________________________________________________________________________________________|
//! ```
//!
//! The engine owns what an action means. It turns a job into [`Op`]s, and a [`Driver`], which never sees the
//! job, turns each of those into calls. A job succeeds only when a fresh read leaves nothing to do. A
//! [`Journal`] keeps the job's [`Record`] where the next worker will find it. [`run`] joins the two, and knows
//! neither the broker nor Redis.

mod capacity;
mod changes;
mod decide;
mod drain;
mod drift;
mod driver;
mod export;
mod facts;
mod identity;
mod inverse;
mod journal;
mod outcome;
mod record;
mod rules;
mod run;
mod secrets;
mod tenancy;
#[cfg(test)]
mod tests;
mod trace;
mod undo;

pub use self::{
    capacity::{Booking, Bookings, Overcommit},
    changes::{change, changes},
    drain::{Move, plan_drain},
    drift::compare,
    driver::{
        BOOT, Backup, Backups, BootDisk, Call, Completion, Deletion, Driver, Fault, Finding, Guest,
        Installation, Listed, Locator, Migration, Needs, NewVm, Node, Observation, Op, Options, Ownership,
        Pin, Placement, Plan, Planned, Platform, PowerOp, Precondition, Prepared, Probe, Progress,
        Provenance, Readiness, Request, Reservation, Restoration, Sent, Snapshot, Source, Storage, Subject,
        Support, View, Whereabouts, lives_on,
    },
    identity::Identity,
    journal::{Interrupted, Journal, Lock, MemoryJournal, Order},
    record::{Record, Reopened, ReopenedBy},
    rules::{Prober, Rules},
    run::{Look, Next, Policy, abandon, give_up, identify, look, run, run_under},
    tenancy::Tenancy,
    trace::Trace,
    undo::Undo,
};
