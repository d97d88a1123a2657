//! Server-sent events. A stream ends rather than skip an event, so its reader always knows of a gap.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension,
    body::{Body, Bytes},
    http::{
        StatusCode,
        header::{CONTENT_TYPE, HeaderName},
    },
    response::IntoResponse,
};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;
use vmjobs_schemas::{Status, TargetName};

use super::request::ApiRequest;
use crate::{
    broker::{FeedSubscriber, LiveEvent},
    http::{
        guard::{Need, OpenRequest},
        problem::Refusal,
        route::Route,
    },
};

/// A stream with nothing to say sends a comment this often, so that no proxy takes it for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn routes() -> Vec<Route> {
    let targets = json!({"type": "array", "items": {"type": "string"}});
    let statuses = json!({"type": "array", "items": {"$ref": "#/components/schemas/Status"}});
    vec![
        Route::get("/v1/events", follow)
            .is("follow_events", Need::Client, "Live events about the client's targets")
            .query("target", targets, "Only these targets and their jobs.")
            .query("status", statuses, "Only events of jobs, with any of these statuses.")
            .answers::<String>(
                StatusCode::OK,
                "text/event-stream",
                "The `data` of each message is one Event.",
            ),
    ]
}

struct Follower {
    request: ApiRequest,
    targets: Vec<TargetName>,
    statuses: Vec<Status>,
    subscriber: FeedSubscriber,
    _open: OpenRequest,
}

async fn follow(
    request: ApiRequest,
    Extension(open): Extension<OpenRequest>,
) -> Result<impl IntoResponse, Refusal> {
    let (targets, statuses) = (request.query.all::<TargetName>("target")?, request.query.all("status")?);
    targets.iter().try_for_each(|target| request.caller.may_use(target))?;
    let subscriber = request.on_broker(request.api.feed.subscribe()).await?;
    let stopping = request.api.stopping.clone().cancelled_owned();
    let revoked = request.credential.clone().revoked();
    let follower = Follower { request, targets, statuses, subscriber, _open: open };

    let events = stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower)));
    let messages = events.map(|event| event.message.clone()).take_until(stopping).take_until(revoked).boxed();
    let kept_alive = stream::unfold(messages, async |mut messages| {
        let message = timeout(KEEP_ALIVE, messages.next()).await.unwrap_or_else(|_| Some(":\n\n".into()))?;
        Some((message, messages))
    });
    // Some proxies pass the head on only with the first bytes of the body, and nginx would buffer them.
    let body = stream::iter([Bytes::from(": listening\n\n")]).chain(kept_alive).map(Ok::<_, Infallible>);
    let headers = [(CONTENT_TYPE, "text/event-stream"), (HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((headers, Body::from_stream(body)))
}

impl Follower {
    async fn next(&mut self) -> Option<Arc<LiveEvent>> {
        loop {
            let event = self.subscriber.next().await?;
            if self.asked_for(&event) && may_see(&self.request, &event).await {
                return (!self.request.credential.is_revoked()).then_some(event);
            }
        }
    }

    fn asked_for(&self, event: &LiveEvent) -> bool {
        let has_status = event.status.is_some_and(|status| self.statuses.contains(&status));
        let has_target = self.targets.iter().any(|target| Some(target.as_str()) == event.target.as_deref());
        (has_status || self.statuses.is_empty()) && (has_target || self.targets.is_empty())
    }
}

async fn may_see(request: &ApiRequest, event: &LiveEvent) -> bool {
    match &event.batch {
        _ if request.caller.sees_everything() => true,
        Some(batch) => request.batch(batch).await.is_ok(),
        None => event.target.as_ref().is_some_and(|target| request.caller.sees(target)),
    }
}
