//! Submit VM change jobs to vmjobs and follow their results.
//!
//! ```no_run
//! use vmjobs::{Client, Job, Status};
//!
//! # async fn resize() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("amqp://portal:secret@rabbit-1,amqp://portal:secret@rabbit-2").await?;
//! let job = Job::from_value(serde_json::json!({
//!     "key": "order-1234-resize", "target": "lab", "vm": "web-1",
//!     "action": "update", "spec": {"memory": "8GiB"},
//! }))?;
//! let result = client.submit_and_wait(&job).await?;
//! if result.status == Status::Succeeded && result.outcome.reboot_required {
//!     println!("the memory arrives with the next restart");
//! }
//! # Ok(()) }
//! ```
//!
//! A [`Client`] reconnects by itself and sends again what the broker had not confirmed. The job's key
//! makes that safe, and it makes it safe for you too: after any [`Error`], submit the same job again.
//!
//! The library runs on Tokio. Turn off the default `cli` feature to leave out the command's dependencies.
//! The `http` feature adds a client that goes through a worker, and so can also look jobs and VMs up.
#![warn(missing_docs)]

mod client;
mod connector;
mod error;
#[cfg(feature = "http")]
pub mod http;
mod outstanding;
mod pending;
mod session;
mod submitter;
// The wording that `vmjobs` and `vmjobs-worker apply` share. It is not a public interface.
#[doc(hidden)]
pub mod render;
mod result;
mod subscription;

// A job, and the types in the results, events and errors that the client gives.
pub use vmjobs_schemas::{
    BatchState, BatchStatus, Bucket, Change, Code, Event, EventData, Failure, Health, Job, Key, Latency,
    Namespace, Outcome, Owner, Party, Power, Problem, Report, Resource, Spared, Status, Step, TargetHealth,
    TargetMetrics, Thing, ThingKind, WorkerMetrics,
};

pub use self::{
    client::{Builder, Client},
    error::Error,
    pending::Pending,
    result::JobResult,
    subscription::{Notice, Subscription},
};
