//! Server-sent events. A stream ends rather than skip an event, so its reader always knows of a gap.

use std::{convert::Infallible, ops::Deref, sync::Arc, time::Duration};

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
use vmjobs_schemas::{Key, Name, Status, TargetName};

use super::request::ApiRequest;
use crate::{
    broker::{FeedSubscriber, LiveEvent},
    http::{
        guard::{Need, OpenRequest},
        input::Query,
        problem::Refusal,
        route::{Owners, Route},
    },
    store::scoped,
};

/// A stream with nothing to say sends a comment this often, so that no proxy takes it for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn routes() -> Vec<Route> {
    let texts = || json!({"type": "array", "items": {"type": "string"}});
    let statuses = json!({"type": "array", "items": {"$ref": "#/components/schemas/Status"}});
    vec![
        Route::get("/v1/events", follow)
            .is("follow_events", Need::Client, "Live events about the client's targets")
            .query("target", texts(), "Only these targets and their jobs.")
            .query("status", statuses, "Only events of jobs, with any of these statuses.")
            .query("vm", texts(), "Only events of jobs that spell their VM or pool like one of these.")
            .query("key", texts(), "Only events of the jobs with these keys.")
            .query("client", texts(), "Only events of jobs that these clients submitted.")
            .query(
                "steps",
                json!({"type": "boolean", "default": false}),
                "Also `job.step` events, whatever `status` says.",
            )
            .for_owners(Owners::One)
            .answers::<String>(
                StatusCode::OK,
                "text/event-stream",
                "The `data` of each message is one Event.",
            ),
    ]
}

struct Follower {
    request: ApiRequest,
    filter: Filter,
    subscriber: FeedSubscriber,
    _open: OpenRequest,
}

/// An empty list lets everything pass.
struct Filter {
    targets: Vec<TargetName>,
    statuses: Vec<Status>,
    vms: Vec<Name>,
    keys: Vec<Key>,
    clients: Vec<Name>,
    steps: bool,
}

async fn follow(
    request: ApiRequest,
    Extension(open): Extension<OpenRequest>,
) -> Result<impl IntoResponse, Refusal> {
    let filter = Filter::of(&request.query)?;
    filter.targets.iter().try_for_each(|target| request.caller.may_use(target))?;
    let subscriber = request.on_broker(request.api.feed.subscribe()).await?;
    let stopping = request.api.stopping.clone().cancelled_owned();
    let revoked = request.credential.clone().revoked();
    let follower = Follower { request, filter, subscriber, _open: open };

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
            if self.filter.passes(&event) && may_see(&self.request, &event).await {
                return (!self.request.credential.is_revoked()).then_some(event);
            }
        }
    }
}

impl Filter {
    fn of(query: &Query) -> Result<Self, Refusal> {
        Ok(Self {
            targets: query.all("target")?,
            statuses: query.all("status")?,
            vms: query.all("vm")?,
            keys: query.all("key")?,
            clients: query.all("client")?,
            steps: query.one("steps")?.unwrap_or(false),
        })
    }

    fn passes(&self, event: &LiveEvent) -> bool {
        fn fits(wanted: &[impl Deref<Target = str>], value: Option<&str>) -> bool {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(&**wanted) == value)
        }
        let job = event.job.as_ref();
        let is_of_wanted_kind = match job {
            Some(job) if job.is_step => self.steps,
            _ => self.statuses.is_empty() || job.is_some_and(|job| self.statuses.contains(&job.status)),
        };
        is_of_wanted_kind
            && fits(&self.targets, event.target.as_deref())
            && fits(&self.vms, job.and_then(|job| job.vm.as_deref()))
            && fits(&self.keys, job.map(|job| job.key.as_str()))
            && fits(&self.clients, job.and_then(|job| job.client.as_deref()))
    }
}

async fn may_see(request: &ApiRequest, event: &LiveEvent) -> bool {
    match &event.batch {
        _ if request.owner.is_some() && event.owner != request.owner => false,
        _ if request.caller.sees_everything() => true,
        Some(batch) => request.batch(&scoped(event.owner.as_ref(), batch)).await.is_ok(),
        None => event.target.as_ref().is_some_and(|target| request.caller.sees(target)),
    }
}
