//! Messages that a client library would not write, and a client that publishes them all the same.

mod generate;
mod raw;

pub use self::{
    generate::{Fate, OddMessage, not_a_job, odd_job},
    raw::{FRAME_BYTES, Properties, RawClient, field, sized},
};
