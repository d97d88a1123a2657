//! The protocol, against the real Lua in a real Redis. The tests play the workers.

mod abandoning;
mod admission;
mod batches;
mod bounds;
mod clients;
mod crowds;
mod demand;
mod desk;
mod doubt;
mod feeds;
mod identity;
mod leases;
mod limits;
pub mod model;
mod nodes;
pub mod presence;
mod recovering;
mod reopening;
mod schedule;
mod secrets;
mod sharing;
mod spread;
mod waiting;
