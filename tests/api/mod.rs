//! The HTTP API, access control, webhooks and traces, on real workers.

mod access;
mod contract;
mod dead;
mod events;
mod examples;
mod feeds;
mod filters;
mod https;
mod limits;
mod operate;
mod owners;
mod reload;
mod reopening;
pub mod rig;
mod routes_by_client;
mod submit;
mod traces;
mod waiting;
mod webhooks;
mod workers;
