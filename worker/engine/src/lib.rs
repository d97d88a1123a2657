//! The loop that runs one vmjobs job against a platform, safely across crashes.
//!
//! ```text
//! observe → plan → for each step: prepare, journal the intent, send, journal the task, wait,
//!                                 journal it done → start what was stopped → read back
//! ```
//!
//! A [`Driver`] knows one platform. A [`Journal`] keeps the job's [`Record`] where the next worker
//! will find it. [`run`] joins the two, and knows neither the broker nor Redis.

mod changes;
mod driver;
mod fault;
mod journal;
mod plan;
mod platform;
mod record;
mod request;
mod run;
mod support;

pub use self::{
    changes::{change, changes, changes_at},
    driver::{
        Call, Completion, Driver, Finding, Listed, Look, Pin, Prepared, Probe, Progress, Purpose, Readiness,
        Sent, View,
    },
    fault::Fault,
    journal::{Interrupted, Journal, Lock, MemoryJournal, Order, held},
    plan::{Plan, Planned},
    platform::{Observation, Platform},
    record::Record,
    request::{Request, choose_node},
    run::{Next, Policy, give_up, run},
    support::{Subject, Support},
};
