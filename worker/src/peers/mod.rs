//! A worker among the others: which targets it may serve, and whether their settings agree with its own.
//!
//! A `Lookout` for each target finds out whether this worker reaches it, and which installation that is. The
//! `Announcer` tells Redis, which weighs that against what the other workers say. Both keep the `Clearance`,
//! which the parts that admit, claim and retire jobs obey.

mod agreement;
mod announcer;
mod clearance;
mod lookout;

pub use self::{announcer::Announcer, clearance::Clearance, lookout::Lookout};
