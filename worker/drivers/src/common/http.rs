//! HTTP to a platform, where "not delivered" and "not answered" are never confused.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use reqwest::{Client, RequestBuilder, StatusCode, Url, header::HeaderMap};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use vmjobs_engine::Fault;
use vmjobs_plumbing::http::{self, Trust, causes};
use vmjobs_schemas::{Code, Failure, Problem};

use super::{
    Context, Kind,
    collector::{Collector, TooLarge},
    screen,
};

/// Without a limit, thousands of jobs that poll their tasks would each open a connection. Writes are not limited,
/// because a write must go out right after its lease was checked.
const MOST_READS_AT_ONCE: usize = 256;

/// A client for one platform, which may have several equal addresses.
pub struct Http {
    client: Client,
    urls: Vec<Url>,
    /// The address that last worked.
    preferred: AtomicUsize,
    reads: Semaphore,
    context: Context,
}

/// What the platform answered.
#[derive(Debug)]
pub struct Reply {
    /// The status.
    pub status: StatusCode,
    /// The reason phrase, where it is not the usual one for the status.
    pub reason: Option<String>,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
    kind: Kind,
}

impl Http {
    /// Requests time out after a minute, unless they set a timeout of their own.
    pub fn new(urls: Vec<Url>, trust: &Trust, context: Context) -> Result<Self, Problem> {
        let client = http::client(&urls, trust)?;
        Ok(Self {
            client,
            urls,
            preferred: AtomicUsize::new(0),
            reads: Semaphore::new(MOST_READS_AT_ONCE),
            context,
        })
    }

    /// Its addresses, with nothing that could be a secret.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        self.urls.iter().map(|url| url.origin().ascii_serialization())
    }

    /// Sends the request that `build` makes from a base address. It moves on to the next address only
    /// where that cannot repeat a write. Any status is `Ok`, if `is_own` knows the reply for the platform's.
    pub async fn call(
        &self,
        kind: Kind,
        operation: &'static str,
        is_own: impl Fn(&Reply) -> bool,
        build: impl Fn(&Client, &Url) -> RequestBuilder,
    ) -> Result<Reply, Fault> {
        let _turn = if kind == Kind::Read { self.reads.acquire().await.ok() } else { None };
        let first = self.preferred.load(Ordering::Relaxed);
        let mut tried = 0;
        loop {
            let position = (first + tried) % self.urls.len();
            let url = &self.urls[position];
            let exchange = async {
                // Boxed, so that a job which waits for its turn holds little.
                let reply = Box::pin(exchange(build(&self.client, url), kind, url)).await;
                let screened =
                    |reply: Reply| screen(kind, reply.status, &reply.headers, is_own(&reply)).map(|()| reply);
                match reply.and_then(screened) {
                    Ok(reply) if reply.status.is_success() => Ok(reply),
                    unsuccessful => Err(unsuccessful),
                }
            };
            let result = self.context.measure(operation, exchange).await.or_else(|unsuccessful| unsuccessful);
            let address_failed = match &result {
                Ok(reply) => matches!(reply.status.as_u16(), 502..=504),
                Err(fault) => matches!(fault, Fault::Down(_) | Fault::Unanswered(_)),
            };
            if address_failed {
                self.preferred.store((position + 1) % self.urls.len(), Ordering::Relaxed);
            }
            tried += 1;
            let may_repeat = kind == Kind::Read || matches!(result, Err(Fault::Down(_)));
            if !address_failed || !may_repeat || tried == self.urls.len() {
                return result;
            }
        }
    }
}

async fn exchange(request: RequestBuilder, kind: Kind, base: &Url) -> Result<Reply, Fault> {
    let lost = |code, cause: String| {
        Failure::new(code, format_args!("{}: {cause}", base.origin().ascii_serialization()))
    };
    let broken = |error: reqwest::Error| {
        let (unsent, unbuilt) = (error.is_connect(), error.is_builder());
        // The address may hold users' text, or a session key.
        let cause = causes(&error.without_url());
        match kind {
            _ if unbuilt => Fault::Permanent(lost(Code::InvalidSpec, cause)),
            Kind::Write if !unsent => Fault::Unanswered(lost(Code::Unanswered, cause)),
            _ => Fault::Down(lost(Code::Unreachable, cause)),
        }
    };
    let mut response = request.send().await.map_err(broken)?;
    let too_large = |error: TooLarge| Fault::Unanswered(lost(Code::PlatformError, error.to_string()));
    let mut body = Collector::expecting(response.content_length()).await.map_err(too_large)?;
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.push(&chunk).await.map_err(too_large)?;
    }
    let body = body.finish();
    let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
    Ok(Reply {
        status: response.status(),
        reason: reason.map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned()),
        headers: std::mem::take(response.headers_mut()),
        body,
        kind,
    })
}

impl Reply {
    /// The body as JSON. A write whose reply cannot be read is unanswered.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body).map_err(|error| {
            // The error's own text quotes values, and a reply may hold passwords.
            let message = format!("the reply is not the JSON that was expected (column {})", error.column());
            self.unclear(Failure::new(Code::PlatformError, message))
        })
    }

    /// How long the server asked to be left alone, up to an hour.
    pub fn retry_after(&self) -> Option<Duration> {
        http::retry_after(&self.headers)
    }

    /// What the status means where the platform's own errors say nothing more exact.
    pub fn fault(&self, message: impl std::fmt::Display) -> Fault {
        let failure = |code| Failure::new(code, &message);
        match (self.status.as_u16(), self.retry_after()) {
            (401, _) => Fault::Down(failure(Code::Unauthorized)),
            (403, _) => Fault::Permanent(failure(Code::PermissionDenied)),
            (404, _) => Fault::Permanent(failure(Code::NotFound)),
            (429, length) => {
                Fault::Throttled(failure(Code::RateLimited), length.unwrap_or(Duration::from_secs(1)))
            }
            (503, Some(length)) => Fault::Throttled(failure(Code::RateLimited), length),
            (502..=504, _) if self.kind == Kind::Read => Fault::Down(failure(Code::Unreachable)),
            // A proxy says these, a 503 included, also after it has passed the request on.
            (408 | 500.., _) => self.unclear(failure(Code::PlatformError)),
            _ => Fault::Permanent(failure(Code::PlatformError)),
        }
    }

    fn unclear(&self, failure: Failure) -> Fault {
        match self.kind {
            Kind::Read => Fault::Transient(failure),
            Kind::Write => Fault::Unanswered(failure),
        }
    }
}

/// `base` with more path segments, each of which stays one segment whatever it holds.
pub fn join<S: AsRef<str>>(base: &Url, segments: impl IntoIterator<Item = S>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        // A segment of dots would be dropped, which would address the parent. This one is not found.
        let kept = |segment: S| match segment.as_ref() {
            "" | "." | ".." => "...".to_owned(),
            text => text.to_owned(),
        };
        path.pop_if_empty().extend(segments.into_iter().map(kept));
    }
    url
}
