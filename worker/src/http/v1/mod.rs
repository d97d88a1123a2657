//! The routes under `/v1`. Each module lists its own, beside their handlers.

mod batches;
mod dead;
mod events;
mod jobs;
mod submit;
mod targets;
mod wait;

use std::sync::Arc;

use axum::{Extension, Json, extract::FromRequestParts, http::request::Parts};
use tokio::time::timeout;
use vmjobs_schemas::api::Me;

use super::{
    guard::Need,
    input::Query,
    problem::{Kind, Refusal},
    route::Route,
};
use crate::{
    access::Caller,
    store::{Operated, Operation},
    worker::Worker,
};

pub fn routes() -> impl Iterator<Item = Route> {
    let me = Route::get("/v1/me", async |call: Call| Json(call.caller.me()))
        .is("show_me", Need::Client, "The calling client and its rights")
        .gives::<Me>("The client.");
    [
        submit::routes(),
        jobs::routes(),
        targets::routes(),
        batches::routes(),
        dead::routes(),
        events::routes(),
        vec![me],
    ]
    .into_iter()
    .flatten()
    .map(Route::checked)
}

/// A request that has passed the guard.
struct Call {
    worker: Arc<Worker>,
    caller: Arc<Caller>,
    query: Query,
}

impl FromRequestParts<Arc<Worker>> for Call {
    type Rejection = axum::extract::rejection::ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, worker: &Arc<Worker>) -> Result<Self, Self::Rejection> {
        let Extension(caller) = Extension::from_request_parts(parts, worker).await?;
        let Extension(query) = Extension::from_request_parts(parts, worker).await?;
        Ok(Self { worker: worker.clone(), caller, query })
    }
}

impl Call {
    /// For a subject that the caller is known to see.
    async fn operate(&self, operation: Operation<'_>) -> Result<(), Refusal> {
        match self.worker.store.operate(operation, &self.caller.name).await? {
            Operated::Done => {
                tracing::info!(client = self.caller.name, ?operation, "an operator acted");
                Ok(())
            }
            Operated::NotFound => Err(Refusal::new(Kind::NotFound, "it no longer exists")),
            Operated::Refused(reason) => Err(Refusal::new(Kind::InvalidState, reason)),
        }
    }

    /// Does `work` on the broker within `request_timeout`.
    async fn on_broker<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Refusal> {
        let done = timeout(self.worker.config.request_timeout.0, work).await;
        done.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot answer a request");
            Refusal::new(Kind::Unavailable, "this worker cannot use RabbitMQ")
        })
    }
}
