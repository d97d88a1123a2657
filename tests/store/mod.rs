//! The protocol, against the real Lua in a real Redis. The tests play the workers.

mod admission;
mod batches;
mod bounds;
mod desk;
mod doubt;
mod identity;
mod leases;
mod limits;
pub mod model;
pub mod presence;
mod reopening;
mod schedule;
mod secrets;
mod sharing;
mod waiting;
