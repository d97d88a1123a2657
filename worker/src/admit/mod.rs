//! The start of a job's way: from a message in the intake queue to a record in Redis, or to a rejection.

mod intake;
mod origin;
mod relay;
mod verdict;

pub use self::{
    intake::Admitter,
    relay::{Relay, RelayQueue},
    verdict::{Receipt, answer},
};
