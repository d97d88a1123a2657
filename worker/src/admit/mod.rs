//! The start of a job's way: from a message in the intake queue to a record in Redis, or to a rejection.

mod admission;
mod intake;
mod origin;
mod relay;

pub use self::{
    admission::{Receipt, answer},
    intake::Admitter,
    relay::{Relay, RelayQueue},
};
