//! Long polls, and looking a job up with one.

use std::time::Duration;

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tokio::time::{Instant, sleep};
use vmjobs_schemas::{Event, Period, api::JobView};

use super::request::ApiRequest;
use crate::http::{
    input::invalid,
    problem::{Kind, Refusal},
    route::Route,
    schemas::ResultEvent,
};

const LONGEST_WAIT: Period = Period::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const NOT_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A job, and its result if it has ended.
pub struct FoundJob {
    pub view: JobView,
    pub result: Option<Event>,
}

impl Route {
    pub(super) fn waits(self) -> Self {
        self.waits_for("How long to wait for the job to end: at most `5m`.")
    }

    pub(super) fn waits_for(self, description: &'static str) -> Self {
        self.query("wait", json!({"type": "string", "examples": ["30s"]}), description)
    }

    pub(super) fn gives_job_or_result(self) -> Self {
        self.answers::<ResultEvent>(
            StatusCode::OK,
            Event::CONTENT_TYPE,
            "The job has ended, well or not: its result.",
        )
        .answers::<JobView>(StatusCode::ACCEPTED, "application/json", "The job has not ended.")
    }
}

impl ApiRequest {
    pub(super) fn wait(&self) -> Result<Duration, Refusal> {
        match self.query.one::<Period>("wait")? {
            Some(wait) if wait > LONGEST_WAIT => {
                Err(invalid("wait", format_args!("must be at most {LONGEST_WAIT}")))
            }
            wait => Ok(wait.map_or(Duration::ZERO, |wait| wait.0)),
        }
    }

    /// A job on somebody else's target is like one that does not exist.
    pub(super) async fn job(&self, key: &str) -> Result<FoundJob, Refusal> {
        match self.api.store.job(&self.id(key)).await? {
            Some((view, result)) if self.caller.sees(&view.report.target) => Ok(FoundJob { view, result }),
            _ => Err(Refusal::new(Kind::NotFound, "no job has this key")),
        }
    }

    /// Waits up to `wait` for the job to end.
    pub(super) async fn job_after(&self, key: &str, wait: Duration) -> Result<FoundJob, Refusal> {
        let waiter = Waiter::new(self, wait);
        loop {
            let mut found = self.job(key).await?;
            if found.result.is_some() || waiter.is_over() {
                return Ok(found);
            }
            // Thousands may wait at once, so each keeps only what is small.
            let JobView { report, timeline, .. } = &mut found.view;
            (report.metadata, report.outcome, *timeline) = Default::default();
            if !waiter.pause().await {
                return Ok(found);
            }
        }
    }
}

/// Paces a request that polls Redis, which is cheaper than subscribing to every worker's results.
pub(super) struct Waiter<'a> {
    request: &'a ApiRequest,
    started: Instant,
    wait: Duration,
}

impl<'a> Waiter<'a> {
    pub fn new(request: &'a ApiRequest, wait: Duration) -> Self {
        Self { request, started: Instant::now(), wait }
    }

    pub fn is_over(&self) -> bool {
        self.started.elapsed() >= self.wait || self.request.api.stopping.is_cancelled()
    }

    /// Sleeps for an eighth of the time waited so far, up to a second. False if the caller may no longer look.
    pub async fn pause(&self) -> bool {
        let waited = self.started.elapsed();
        let pause = (waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(self.wait.saturating_sub(waited));
        self.request.api.stopping.run_until_cancelled(sleep(pause)).await;
        !self.request.credential.is_revoked()
    }
}

impl IntoResponse for FoundJob {
    fn into_response(self) -> Response {
        let (report, encoded) = (&self.view.report, |text| utf8_percent_encode(text, NOT_IN_A_SEGMENT));
        let query =
            report.owner.as_deref().map(|owner| format!("?owner={}", encoded(owner))).unwrap_or_default();
        let path = format!("/v1/jobs/{}{query}", encoded(&report.key));
        match self.result {
            Some(result) => ([(header::CONTENT_TYPE, Event::CONTENT_TYPE)], Json(result)).into_response(),
            None => (StatusCode::ACCEPTED, [(header::LOCATION, path)], Json(self.view)).into_response(),
        }
    }
}
