//! Redis, which decides what may run now.
//!
//! Each change of state is one Lua script in `scripts/`, with its request and its reply beside it. A script
//! runs on Redis's clock and is safe to repeat, so after an error the caller may simply ask again.

mod client;
mod coalescer;
mod connection;
mod copy;
mod dial;
mod durability;
mod error;
mod format;
mod history;
mod load;
mod mark;
mod notice;
mod outcome;
mod runner;
mod scope;
mod script;
mod scripts;
mod sentinel;
mod signals;
mod time;

pub use self::{
    client::Store,
    copy::{HeldCopy, Kind, Unusable},
    durability::Risks,
    error::Error,
    format::FORMAT,
    history::{HistoryNote, StoredHistory},
    mark::{Mark, Marks},
    notice::{About, Head, Notice, Origin, Reply, Snapshot},
    scope::scoped,
    scripts::{
        admit::{Admission, Incoming},
        audit::Audited,
        check::{Comparison, Standing},
        claim::{Claim, Claims, LeaseId},
        feed::{Cursor, Expired},
        inspect::JobFilter,
        migrate::Migration,
        operate::{Operated, Operation, Terms},
        outbox::Handout,
        pin::{Look, Sighting},
        presence::{Hold, Peer, Presence, Roster, TargetReport, TargetVerdict},
        register::Registration,
        replies::{LateReplies, Settled},
        schedule::{LONGEST_GAP, LastFiring, ScheduleVerb},
        tick::Tick,
        update::{Checkpoint, LeaseStatus, Release, Saved},
        usage::Usage,
    },
    sentinel::SentinelAnswer,
    time::{Millis, millis},
};
