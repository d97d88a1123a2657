//! What every handler under `/v1` starts from, and the steps that several of them share.

use std::sync::Arc;

use axum::{Extension, extract::FromRequestParts, http::request::Parts};
use tokio::time::timeout;
use vmjobs_schemas::{Owner, api::BatchView};

use crate::{
    access::Caller,
    http::{
        guard::Credential,
        input::Query,
        problem::{Kind, Refusal},
        route::ForOwner,
        state::Api,
    },
    store::{Operated, Operation, Terms, scoped},
};

/// A request that has passed the guard.
pub struct ApiRequest {
    pub api: Arc<Api>,
    pub caller: Arc<Caller>,
    pub credential: Credential,
    pub query: Query,
    pub owner: Option<Owner>,
}

impl FromRequestParts<Arc<Api>> for ApiRequest {
    type Rejection = axum::extract::rejection::ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Self::Rejection> {
        let Extension(credential) = Extension::<Credential>::from_request_parts(parts, api).await?;
        let Extension(query) = Extension::from_request_parts(parts, api).await?;
        let Extension(ForOwner(owner)) = Extension::from_request_parts(parts, api).await?;
        Ok(Self { api: api.clone(), caller: credential.caller.clone(), credential, query, owner })
    }
}

impl ApiRequest {
    /// A key or a batch's id in this request, as the store has it.
    pub fn id(&self, name: &str) -> String {
        scoped(self.owner.as_ref(), name)
    }

    /// A batch with a target that the caller does not have is like one that does not exist. `id` is the store's.
    pub async fn batch(&self, id: &str) -> Result<BatchView, Refusal> {
        let visible = self.api.store.batch(id).await?.filter(|batch| self.caller.sees_all(&batch.targets));
        visible.ok_or_else(|| Refusal::new(Kind::NotFound, "no batch has this id"))
    }

    /// Assumes that the handler has checked that the caller may see the operation's subject.
    pub async fn operate(&self, operation: Operation<'_>) -> Result<(), Refusal> {
        self.operate_on(Terms::default(), operation).await
    }

    pub async fn operate_on(&self, terms: Terms<'_>, operation: Operation<'_>) -> Result<(), Refusal> {
        match self.api.store.operate_on(terms, operation, &self.caller.name).await? {
            Operated::Done => {
                tracing::info!(client = self.caller.name, ?operation, "an operator acted");
                Ok(())
            }
            Operated::NotFound => Err(Refusal::new(Kind::NotFound, "it no longer exists")),
            Operated::Refused(reason) => Err(Refusal::new(Kind::InvalidState, reason)),
        }
    }

    /// Does `work` on the broker within `request_timeout`.
    pub async fn on_broker<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Refusal> {
        let done = timeout(self.api.request_timeout.0, work).await;
        done.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot answer a request");
            Refusal::new(Kind::Unavailable, "this worker cannot use RabbitMQ")
        })
    }
}
