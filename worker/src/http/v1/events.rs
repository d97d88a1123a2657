//! Server-sent events. A stream ends rather than skip an event, so its reader always knows of a gap.

use std::sync::Arc;

use axum::{
    Extension,
    http::{StatusCode, header::HeaderName},
    response::{
        IntoResponse,
        sse::{self, KeepAlive, Sse},
    },
};
use futures::{StreamExt, stream};
use serde_json::json;
use vmjobs_schemas::{Event, EventData, Status, TargetName};

use super::request::ApiRequest;
use crate::{
    broker::FeedSubscriber,
    http::{
        guard::{Need, OpenRequest},
        problem::Refusal,
        route::Route,
    },
};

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
    let messages =
        events.map(|event| sse::Event::default().json_data(&*event)).take_until(stopping).take_until(revoked);
    // Some proxies pass the head on only with the first bytes of the body, and nginx would buffer them.
    let greeting = stream::iter([Ok(sse::Event::default().comment("listening"))]);
    let unbuffered = [(HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((unbuffered, Sse::new(greeting.chain(messages)).keep_alive(KeepAlive::default())))
}

impl Follower {
    async fn next(&mut self) -> Option<Arc<Event>> {
        loop {
            let event = self.subscriber.next().await?;
            if self.asked_for(&event) && may_see(&self.request, &event).await {
                return (!self.request.credential.is_revoked()).then_some(event);
            }
        }
    }

    fn asked_for(&self, event: &Event) -> bool {
        let has_status = event.report().is_some_and(|report| self.statuses.contains(&report.status));
        let has_target = self.targets.iter().any(|target| Some(target.as_str()) == target_of(event));
        (has_status || self.statuses.is_empty()) && (has_target || self.targets.is_empty())
    }
}

async fn may_see(request: &ApiRequest, event: &Event) -> bool {
    match &event.data {
        _ if request.caller.sees_everything() => true,
        EventData::Batch(status) => request.batch(&status.batch).await.is_ok(),
        _ => target_of(event).is_some_and(|target| request.caller.sees(target)),
    }
}

fn target_of(event: &Event) -> Option<&str> {
    match &event.data {
        EventData::Job(report) => Some(&report.target),
        EventData::Target(health) => Some(&health.target),
        _ => None,
    }
}
