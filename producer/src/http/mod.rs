//! A client of the workers' HTTP API, with the patience to sit out a restart.
//!
//! ```no_run
//! # async fn reboot(job: vmjobs::Job) -> Result<(), vmjobs::http::Error> {
//! let client = vmjobs::http::Client::builder(["https://vmjobs.example.com"]).token("…").build()?;
//! let result = client.submit_and_wait(&job).await?;
//! println!("{}: {:?}", result.status, result.outcome.changes);
//! # Ok(()) }
//! ```

mod attempt;
mod builder;
mod client;
mod error;
mod events;
mod transport;

pub use vmjobs_schemas::api::{
    FieldProblem, JobView, Moment, ProblemDetails, ResultPage, VmList, VmView, Waiting,
};

pub use self::{builder::Builder, client::Client, error::Error};
