//! Everything that a worker publishes about a job: its events and result, replies to its producer, its held copy,
//! and messages that turn out to be no job.

mod outbox;
mod outgoing;
mod overflow;

pub use self::{
    outbox::EventPublisher,
    outgoing::{Outgoing, as_replay},
    overflow::count_dropped_results,
};
