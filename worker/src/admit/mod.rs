//! The start of a job's way: from a message in the intake queue to a record in Redis, or to a rejection.

mod admission;
mod intake;
mod origin;
mod properties;
mod relay;

pub use self::{
    admission::{Receipt, answer},
    intake::Admitter,
    properties::return_dropped,
    relay::{Relay, RelayQueue},
};
