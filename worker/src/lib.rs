//! The vmjobs worker. The `vmjobs-worker` program is its only stable interface: `commands` is public for that
//! program, and `config` and `store` for the tests.
//!
//! ```text
//! intake queue ─▶ admit ─▶ store (Redis) ◀─ run ─▶ engine ─▶ drivers
//!  audit queue ─▶ audit ─▶     └─▶ publish ─▶ events ─▶ webhooks
//! ```
//!
//! The modules form rows, and each imports only from the rows below its own. `tests/imports/lint` checks that.
//!
//! ```text
//! commands                  builds the parts, and hands each what it needs
//! http  schedules  session  webhooks
//! audit
//! admit  run  upkeep
//! peers  publish
//! broker  store             RabbitMQ and Redis
//! access  telemetry
//! config
//! ```

#![doc(hidden)]

mod access;
mod admit;
mod audit;
mod broker;
pub mod commands;
pub mod config;
mod http;
mod peers;
mod publish;
mod recovery;
mod run;
mod schedules;
mod session;
pub mod store;
mod telemetry;
mod upkeep;
mod webhooks;
