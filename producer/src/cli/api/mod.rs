//! A worker's HTTP API, with the patience to sit out a restart.

mod events;

use std::{cell::Cell, path::Path, time::Duration};

use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};
use vmjobs::{Event, Job, JobResult, Owner};
use vmjobs_plumbing::{
    backoff::Backoff,
    tls::{CaFile, install_crypto},
};
use vmjobs_schemas::api::ProblemDetails;

/// Longer than any wait that we ask for, and than the gap between an event stream's signs of life.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Settings<'a> {
    /// With commas between.
    pub urls: &'a str,
    pub token: Option<&'a str>,
    pub owner: Option<&'a Owner>,
    pub ca_file: Option<&'a Path>,
    pub connect_timeout: Duration,
    pub patience: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The worker said no, and why.
    #[error("{}{}", .0.detail, if .0.status == 401 { " (see --token-file and VMJOBS_TOKEN)" } else { "" })]
    Refused(Box<ProblemDetails>),
    /// No worker answered, or what answered was no worker.
    #[error("{0}")]
    Unreachable(String),
}

/// The parameters of a request. Those that are `None` are left out.
pub type Query<'a> = [(&'a str, Option<String>)];

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    workers: Vec<Url>,
    owner: Option<Owner>,
    /// The worker to ask next.
    turn: Cell<usize>,
    /// How long failures may go on. It is short until a worker has answered, so that a wrong URL shows.
    allowance: Cell<Duration>,
    patience: Duration,
}

/// Whether a request may be sent again when nobody knows if it arrived.
#[derive(Clone, Copy, PartialEq)]
enum Resend {
    Harmless,
    OnlyIfUnsent,
}

impl Api {
    pub fn new(settings: &Settings<'_>) -> Result<Self, String> {
        let urls = settings.urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let workers: Vec<_> = urls.map(parse_url).collect::<Result<_, _>>()?;
        let mut headers = HeaderMap::new();
        headers.extend(settings.token.map(bearer).transpose()?.map(|token| (AUTHORIZATION, token)));
        let ca_file = settings.ca_file.map(CaFile::read).transpose().map_err(|error| error.to_string())?;
        let trusted = ca_file.iter().flat_map(CaFile::for_reqwest);

        install_crypto();
        let builder = reqwest::Client::builder()
            .user_agent(concat!("vmjobs/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // Following one would turn a POST into a GET.
            .redirect(Policy::none())
            .connect_timeout(settings.connect_timeout)
            .read_timeout(LONGEST_SILENCE);
        // Plain HTTP must work on a machine that has no certificates to load.
        let uses_tls = workers.iter().any(|url| url.scheme() == "https");
        let builder = if uses_tls { builder.tls_certs_merge(trusted) } else { builder.tls_certs_only([]) };
        Ok(Self {
            http: builder.build().map_err(|error| format!("cannot set up TLS: {}", root_cause(&error)))?,
            workers,
            owner: settings.owner.cloned(),
            turn: Cell::new(0),
            allowance: Cell::new(settings.connect_timeout),
            patience: settings.patience,
        })
    }

    /// For the things of this owner, if there is one.
    pub fn of(&self, owner: &Option<Owner>) -> Self {
        Self { owner: owner.clone().or_else(|| self.owner.clone()), ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query<'_>) -> Result<T, Error> {
        self.call(Method::GET, path, Resend::Harmless, |request| request.query(query), read).await
    }

    /// An operator's verb, which is not sent twice: a second `retry` would run the job once more.
    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        self.call(Method::POST, path, Resend::OnlyIfUnsent, |request| request.json(body), read).await
    }

    /// Returns once the job is admitted, with its result if it has one already.
    pub async fn submit(&self, job: &Job, traceparent: Option<&str>) -> Result<Option<JobResult>, Error> {
        let trace = traceparent.and_then(|text| HeaderValue::from_str(text).ok());
        let complete = |request: RequestBuilder| match &trace {
            Some(trace) => request.json(job).header("traceparent", trace),
            None => request.json(job),
        };
        self.call(Method::POST, &["jobs"], Resend::Harmless, complete, read_result).await
    }

    pub async fn result(&self, key: &str) -> Result<Option<JobResult>, Error> {
        self.call(Method::GET, &["jobs", key, "result"], Resend::Harmless, |request| request, read_result)
            .await
    }

    async fn call<T>(
        &self,
        method: Method,
        path: &[&str],
        resend: Resend,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl AsyncFn(Response) -> Result<T, FailedAttempt>,
    ) -> Result<T, Error> {
        let (mut failing_since, mut failures) = (None, 0);
        loop {
            let turn = self.turn.get();
            let mut url = self.workers[turn].clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
            if let Some(owner) = &self.owner {
                url.query_pairs_mut().append_pair("owner", owner);
            }
            let failed = match complete(self.http.request(method.clone(), url)).send().await {
                Ok(response) if response.status().is_success() => {
                    self.allowance.set(self.patience);
                    match read(response).await {
                        Ok(answer) => return Ok(answer),
                        Err(failed) => failed,
                    }
                }
                Ok(response) => FailedAttempt::of(response).await,
                Err(error) => error.into(),
            };

            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            failures += 1;
            let wait = failed.retry_after.unwrap_or_else(|| Backoff::CLIENT_RECONNECT.delay(failures));
            let gives_up = !failed.is_transient(resend) || failing_for + wait > self.allowance.get();
            let error = failed.into_error(&self.workers[turn], resend);
            if gives_up {
                return Err(error);
            }
            if failures == 1 && self.allowance.get() == self.patience {
                tracing::warn!("{}; trying again", vmjobs::render::printable(&error.to_string()));
            }
            self.turn.set((turn + 1) % self.workers.len());
            sleep(wait).await;
        }
    }
}

/// Why one attempt failed.
struct FailedAttempt {
    cause: Cause,
    retry_after: Option<Duration>,
}

enum Cause {
    Unsent(String),
    Unanswered(String),
    Problem(Box<ProblemDetails>),
    /// An answer that no worker would give.
    Foreign(String),
}

impl FailedAttempt {
    async fn of(response: Response) -> Self {
        let status = response.status();
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let cause = match response.json().await {
            Ok(problem) => Cause::Problem(problem),
            Err(_) if matches!(status.as_u16(), 429 | 502..=504) => {
                Cause::Unanswered(format!("a proxy said {status}"))
            }
            Err(_) => Cause::Foreign(status.to_string()),
        };
        Self { cause, retry_after: seconds.map(|seconds: u32| Duration::from_secs(seconds.max(1).into())) }
    }

    fn is_transient(&self, resend: Resend) -> bool {
        match &self.cause {
            Cause::Unsent(_) => true,
            Cause::Unanswered(_) => resend == Resend::Harmless,
            Cause::Problem(problem) => {
                problem.status == 429 || (matches!(problem.status, 408 | 503) && resend == Resend::Harmless)
            }
            Cause::Foreign(_) => false,
        }
    }

    fn into_error(self, worker: &Url, resend: Resend) -> Error {
        Error::Unreachable(match self.cause {
            Cause::Problem(problem) => return Error::Refused(problem),
            Cause::Unsent(reason) => format!("cannot connect to {worker}: {reason}"),
            Cause::Unanswered(reason) if resend == Resend::Harmless => {
                format!("no answer from {worker}: {reason}")
            }
            Cause::Unanswered(reason) => {
                format!("no answer from {worker}, which may have done as asked: {reason}")
            }
            Cause::Foreign(answer) => format!("{worker} does not answer like a vmjobs worker: {answer}"),
        })
    }
}

impl From<reqwest::Error> for FailedAttempt {
    fn from(error: reqwest::Error) -> Self {
        let cause = if error.is_connect() { Cause::Unsent } else { Cause::Unanswered };
        Self { cause: cause(root_cause(&error)), retry_after: None }
    }
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T, FailedAttempt> {
    let foreign = |error: serde_json::Error| FailedAttempt {
        cause: Cause::Foreign(error.to_string()),
        retry_after: None,
    };
    serde_json::from_slice(&response.bytes().await?).map_err(foreign)
}

async fn read_result(response: Response) -> Result<Option<JobResult>, FailedAttempt> {
    if response.status() == StatusCode::ACCEPTED {
        // Read to its end, so that the connection serves the next request.
        return read::<serde::de::IgnoredAny>(response).await.map(|_| None);
    }
    read::<Event>(response).await.map(JobResult::from_event)
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("bad worker URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        Err("bad worker URL: each must start with http:// or https://".into())
    } else if text.contains('@') {
        Err("bad worker URL: it takes no login; use --token-file or VMJOBS_TOKEN".into())
    } else {
        Ok(url)
    }
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    let mut value =
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "the token must be one line of text")?;
    value.set_sensitive(true);
    Ok(value)
}
