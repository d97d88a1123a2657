//! The vmjobs worker. The `vmjobs-worker` program is its only stable interface.
//!
//! ```text
//! broker::intake ─▶ store (Redis) ◀─ jobs::dispatch ─▶ engine ─▶ drivers
//! broker::audit  ─▶     └─▶ broker::outbox ─▶ events
//! ```

#![doc(hidden)]

mod access;
mod broker;
pub mod commands;
pub mod config;
mod http;
mod jobs;
pub mod store;
mod telemetry;
mod upkeep;
mod webhooks;
mod worker;
