//! Simulators of the platforms that vmjobs drives.
//!
//! A platform's module supplies an [`axum::Router`] that behaves like the vendor's API. What they
//! all share is here: a [`Server`] for that router, and the [`Controls`] through which a test sees
//! what happened and makes things go wrong.
//!
//! ```no_run
//! use axum::{Router, extract::State, routing::post};
//! use serde_json::json;
//! use vmjobs_sim::{CommonOptions, Controls, Fault, PlainDialect, Rule, Server};
//!
//! async fn reboot(State(controls): State<Controls>) {
//!     let effect = controls.effects.open("104", "web-1", "reboot", json!({}));
//!     let turn = controls.tasks.begin("reboot");
//!     tokio::spawn(async move {
//!         match turn.wait().await {
//!             Ok(()) => effect.end(),
//!             Err(message) => effect.fail(message),
//!         }
//!     });
//! }
//!
//! # async fn example() -> anyhow::Result<()> {
//! let options = CommonOptions::default();
//! let controls = Controls::new(&options, PlainDialect);
//! let router = Router::new().route("/reboot", post(reboot)).with_state(controls.clone());
//! let server = Server::start(&options, controls.clone(), router).await?;
//!
//! let lost = controls.faults.add(Rule::new(Fault::LostReply).writes().times(1));
//! // ... a client talks to `server.url()` ...
//! assert_eq!(lost.fired(), 1);
//! assert_eq!(controls.effects.count("web-1", "reboot"), 1);
//! # Ok(()) }
//! ```
//!
//! Each platform has an `Options` type (`clap::Args` and `Default`, with [`CommonOptions`]
//! flattened into it) and an `async fn start(Options)`.

mod admin;
mod controls;
mod dialect;
mod effects;
mod exchange;
mod faults;
mod options;
mod requests;
mod server;
mod tasks;
mod tls;

pub mod dynamix;
pub mod gce;
pub mod kube;
pub mod kubevirt;
pub mod proxmox;
pub mod rancher;

pub use self::{
    controls::Controls,
    dialect::{Dialect, PlainDialect, drop_connection, with_reason},
    effects::{Effect, EffectLog, OpenEffect, peak_concurrency},
    faults::{Fault, Faults, Injected, Rule},
    options::{CommonOptions, parse_duration},
    requests::{LoggedRequest, RequestLog},
    server::Server,
    tasks::{HeldTask, Tasks, Turn},
    tls::Tls,
};

/// Locks a mutex even if a failed assertion poisoned it, so that a test reports its first panic only.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
