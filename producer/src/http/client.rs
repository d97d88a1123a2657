use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header::HeaderValue};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::Instant;
use vmjobs_schemas::{
    Event, Job, Owner,
    api::{JobPage, JobView, ResultPage, VmList, VmView},
};

use super::{
    Error,
    attempt::{FailedAttempt, Resend},
    transport::Transport,
};
use crate::JobResult;

const LONG_POLL: (&str, &str) = ("wait", "30s");

/// Submits jobs through the workers' HTTP API, and looks things up there.
///
/// After a lost answer, a 429 or a 503 it asks the next worker. Clones are cheap and share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Arc<Transport>,
    owner: Option<Owner>,
    traceparent: Option<HeaderValue>,
}

impl Client {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport: transport.into(), owner: None, traceparent: None }
    }

    /// A clone that submits jobs for this owner, and sees only what is theirs. With `None`, a plain clone.
    #[must_use]
    pub fn for_owner(&self, owner: impl Into<Option<Owner>>) -> Self {
        Self { owner: owner.into().or_else(|| self.owner.clone()), ..self.clone() }
    }

    /// A clone whose jobs carry this W3C `traceparent`, so that their events and spans join your trace.
    #[must_use]
    pub fn with_traceparent(&self, traceparent: &str) -> Self {
        Self { traceparent: traceparent.parse().ok(), ..self.clone() }
    }

    /// Returns once the job is admitted, with its result if it has one already.
    pub async fn submit(&self, job: &Job) -> Result<Option<JobResult>, Error> {
        let complete = |request: RequestBuilder| match &self.traceparent {
            Some(trace) => request.json(job).header("traceparent", trace),
            None => request.json(job),
        };
        self.call((Method::POST, &["jobs"]), Resend::Always, complete, read_result).await
    }

    /// Submits a job and waits for its result, however long it takes. Dropping the future stops only the waiting.
    pub async fn submit_and_wait(&self, job: &Job) -> Result<JobResult, Error> {
        let (owners, mut result) = (self.for_owner(job.owner.clone()), self.submit(job).await?);
        loop {
            if let Some(result) = result {
                return Ok(result);
            }
            let (path, waiting) =
                (["jobs", &job.key, "result"], |request: RequestBuilder| request.query(&[LONG_POLL]));
            let began = Instant::now();
            let asked = owners.call((Method::GET, &path), Resend::EvenIfNotFound, waiting, read_result).await;
            // Whatever refuses to show the result, the job runs.
            result =
                asked.map_err(|error| Error::Unreachable(format!("the job's result is unknown: {error}")))?;
            if result.is_none() {
                self.transport.move_on_if_cut_short(began).await;
            }
        }
    }

    /// A job's result, if it has ended.
    pub async fn result(&self, key: &str) -> Result<Option<JobResult>, Error> {
        self.call((Method::GET, &["jobs", key, "result"]), Resend::Always, |request| request, read_result)
            .await
    }

    /// A job, its timeline, and why it is waiting.
    pub async fn job(&self, key: &str) -> Result<JobView, Error> {
        self.get(&["jobs", key], &()).await
    }

    /// The jobs that fit the filters of `GET /v1/jobs`, such as `("status", "failed")`, newest first. Pages are fetched
    /// as they are needed.
    pub fn jobs(&self, filters: &[(&str, &str)]) -> impl Stream<Item = Result<JobView, Error>> + Send {
        let pages = stream::try_unfold(Some(None::<String>), move |cursor| async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let query = [filters, cursor.as_deref().map(|cursor| ("cursor", cursor)).as_slice()].concat();
            let JobPage { jobs, next } = self.get(&["jobs"], &query).await?;
            Ok(Some((stream::iter(jobs.into_iter().map(Ok)), next.map(Some))))
        });
        pages.try_flatten()
    }

    /// The page of this client's own results that follows `cursor`. It waits up to 30 s for one, and may be empty.
    pub async fn results(&self, cursor: Option<&str>) -> Result<ResultPage, Error> {
        let began = Instant::now();
        let page: ResultPage =
            self.get(&["results"], &[(LONG_POLL.0, Some(LONG_POLL.1)), ("cursor", cursor)]).await?;
        if page.results.is_empty() {
            self.transport.move_on_if_cut_short(began).await;
        }
        Ok(page)
    }

    /// One VM as it is now, with its state.
    pub async fn vm(&self, target: &str, vm: &str) -> Result<VmView, Error> {
        self.get(&["targets", target, "vms", vm], &()).await
    }

    /// A target's VMs that fit filters such as `("label", "team=web")`.
    pub async fn vms(&self, target: &str, filters: &[(&str, &str)]) -> Result<VmList, Error> {
        self.get(&["targets", target, "vms"], &filters).await
    }

    /// Reads any other route. `path` is below `/v1`, and `query` is pairs of names and values, or `()`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Error> {
        self.call((Method::GET, path), Resend::Always, |request| request.query(query), read).await
    }

    /// An operator's verb, which is not sent twice: a second `retry` would run the job once more.
    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        self.call((Method::POST, path), Resend::IfUnsent, |request| request.json(body), read).await
    }

    /// Like [`Self::post`], for a route that does no more if it is asked twice, such as an undo.
    pub async fn post_repeatedly<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.call((Method::POST, path), Resend::Always, |request| request.json(body), read).await
    }

    pub(super) async fn call<T, F: Future<Output = Result<T, FailedAttempt>>>(
        &self,
        route: (Method, &[&str]),
        resend: Resend,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T, Error> {
        let complete = |request: RequestBuilder| complete(request.query(&[("owner", &self.owner)]));
        self.transport.call(route, resend, complete, read).await
    }
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T, FailedAttempt> {
    Ok(serde_json::from_slice(&response.bytes().await?)?)
}

async fn read_result(response: Response) -> Result<Option<JobResult>, FailedAttempt> {
    if response.status() == StatusCode::ACCEPTED {
        // Read to its end, so that the connection serves the next request.
        return read::<IgnoredAny>(response).await.map(|_| None);
    }
    read::<Event>(response).await.map(JobResult::from_event)
}
