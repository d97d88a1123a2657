//! Everything that a worker publishes about a job: its events and result, replies to its producer, its held copy,
//! and messages that turn out to be no job.

mod answer;
mod fitting;
mod late_replies;
mod outbox;
mod outgoing;
mod outlet;
mod overflow;
mod replies;

pub use self::{
    answer::Turn,
    late_replies::LateReplier,
    outbox::EventPublisher,
    outgoing::{Outgoing, as_replay},
    outlet::Outlet,
    overflow::count_dropped,
};
