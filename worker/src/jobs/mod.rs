//! Claiming jobs and running them under a lease.

mod dispatch;
mod execute;
mod lease;

pub use self::{
    dispatch::dispatch,
    lease::{Leases, renew_leases},
};
