//! Sends a request to one worker after another, until one answers or patience runs out.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use reqwest::{Method, RequestBuilder, Response, Url};
use tokio::time::{Instant, sleep};
use vmjobs_plumbing::backoff::Backoff;

use super::{
    Error,
    attempt::{FailedAttempt, Resend},
};
use crate::render::printable;

const SHORTEST_POLL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Transport {
    http: reqwest::Client,
    workers: Vec<Url>,
    /// The worker to ask next.
    turn: AtomicUsize,
    has_had_an_answer: AtomicBool,
    first_patience: Option<Duration>,
    patience: Duration,
}

impl Transport {
    pub fn new(
        http: reqwest::Client,
        workers: Vec<Url>,
        first_patience: Option<Duration>,
        patience: Duration,
    ) -> Self {
        Self { http, workers, turn: 0.into(), has_had_an_answer: false.into(), first_patience, patience }
    }

    /// For after a long poll that has brought nothing. A worker that is stopping answers each at once.
    pub async fn move_on_if_cut_short(&self, asked: Instant) {
        if asked.elapsed() < SHORTEST_POLL {
            self.turn.store((self.turn.load(Relaxed) + 1) % self.workers.len(), Relaxed);
            sleep(SHORTEST_POLL / 4).await;
        }
    }

    /// `path` is below `/v1`. An answer that `read` cannot get whole counts as lost.
    pub async fn call<T, F: Future<Output = Result<T, FailedAttempt>>>(
        &self,
        (method, path): (Method, &[&str]),
        resend: Resend,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> F,
    ) -> Result<T, Error> {
        if path.iter().any(|name| matches!(*name, "" | "." | "..")) {
            return Err(Error::Settings("a name must not be empty, or only dots".into()));
        }
        let (mut failing_since, mut failures, mut may_have_had_effect) = (None, 0, false);
        let mut turn = self.turn.load(Relaxed);
        loop {
            let mut url = self.workers[turn].clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
            let failed = match complete(self.http.request(method.clone(), url)).send().await {
                Ok(response) if response.status().is_success() => {
                    self.has_had_an_answer.store(true, Relaxed);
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
            may_have_had_effect |= failed.may_have_had_effect();
            let wait = failed.retry_after.unwrap_or_else(|| Backoff::CLIENT_RECONNECT.delay(failures));
            let first_patience = self.first_patience.filter(|_| !self.has_had_an_answer.load(Relaxed));
            let is_transient = failed.is_transient(resend, (failures as usize) < self.workers.len());
            let is_in_doubt = failed.may_have_had_effect() || may_have_had_effect && method == Method::POST;
            let error = failed.into_error(&self.workers[turn], resend, is_in_doubt);
            if !is_transient || failing_for + wait > first_patience.unwrap_or(self.patience) {
                return Err(error);
            }
            if failures == 1 && first_patience.is_none() {
                tracing::warn!("{}; trying again", printable(&error.to_string()));
            }
            turn = (turn + 1) % self.workers.len();
            self.turn.store(turn, Relaxed);
            sleep(wait).await;
        }
    }
}
