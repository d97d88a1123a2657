//! What `leased.lua` is asked, and what it answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Lock, Record};
use vmjobs_schemas::Status;

use super::{FORMAT, Ticket, millis};

/// One call of `leased.lua`. Times are in milliseconds.
#[derive(Serialize)]
pub struct Call<'a> {
    #[serde(flatten)]
    pub ticket: &'a Ticket,
    #[serde(flatten)]
    pub verb: Verb<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Verb<'a> {
    Lock {
        id: &'a str,
        revision: u32,
    },
    Save {
        lease: u64,
        revision: u32,
        format: u32,
        written: bool,
        occupying: bool,
        steps: usize,
        sending: Option<&'a str>,
        lock: Option<&'a str>,
    },
    Renew {
        lease: u64,
    },
    Release(Why<'a>),
    Finish {
        status: Status,
        attempts: u32,
    },
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "why", rename_all = "snake_case")]
pub enum Why<'a> {
    Retry { message: &'a str, attempts: u32, delay: u64, throttle: Option<u64> },
    TargetDown { message: &'a str },
    Blocked { id: &'a str },
    HandOver,
    Panic { delay: u64 },
}

impl<'a> Verb<'a> {
    pub fn save(lease: Duration, revision: u32, record: &'a Record, lock: Option<&'a str>) -> Self {
        Self::Save {
            lease: millis(lease),
            revision,
            format: FORMAT,
            written: record.has_written(),
            occupying: record.occupies_platform(),
            steps: record.steps_done(),
            sending: record.step_in_flight(),
            lock,
        }
    }
}

/// What `leased.lua` says to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leased {
    Held,
    HeldAfterAnother,
    Busy,
    Cancelled,
    Done,
    Lost,
}

impl Leased {
    pub fn lock(self) -> Option<Lock> {
        match self {
            Self::Held => Some(Lock::Held),
            Self::HeldAfterAnother => Some(Lock::HeldAfterAnother),
            Self::Busy => Some(Lock::Busy),
            _ => None,
        }
    }
}
