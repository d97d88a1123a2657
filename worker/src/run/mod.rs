//! The middle of a job's way: claiming it from Redis, and running it in the engine under a lease.

mod dispatch;
mod execute;
mod journal;
mod lease;
mod locate;
mod pin;

pub use self::{dispatch::Dispatcher, execute::Executor, lease::LeaseRenewer, pin::Pinner};
