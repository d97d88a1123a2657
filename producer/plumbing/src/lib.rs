//! What the `vmjobs` library, the worker and the drivers share, so that each rule is written once.
//!
//! This crate is not a public interface: any release may change it. It knows nothing of the engine or of Redis,
//! because every service that submits jobs builds it.
#![warn(missing_docs)]

pub mod amqp;
pub mod backoff;
pub mod fleet;
#[cfg(feature = "http")]
pub mod http;
pub mod job_files;
pub mod secret;
pub mod settings;
pub mod tls;
