//! Rules that make requests go wrong.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::lock;

/// What goes wrong with a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// The request waits, then goes on; other rules may still strike it.
    Latency { delay_ms: u64 },
    /// The platform answers with an error and does nothing.
    Error { status: u16, message: Option<String>, retry_after_s: Option<u64> },
    /// A proxy answers with this body in the platform's place, perhaps after it has passed the request on.
    Page {
        status: u16,
        body: String,
        #[serde(default)]
        passed_on: bool,
    },
    /// The request takes effect, and the connection drops with no reply.
    LostReply,
    /// The request takes effect, and its reply waits for [`Injected::release`] or the delay.
    LateReply { delay_ms: Option<u64> },
    /// The connection drops, and the request never takes effect.
    LostRequest,
    /// The connection drops, and the request takes effect on [`Injected::release`] or after the delay.
    LateRequest { delay_ms: Option<u64> },
    /// The platform refuses the credential, whatever it is.
    RefusedCredential,
    /// The platform says that a write is done, its task too, and changes nothing. It strikes no read.
    NoEffect,
}

/// Marks a request that [`Fault::NoEffect`] struck, since only the platform knows what "done" looks like.
#[derive(Clone, Copy)]
pub(crate) struct NoEffect;

impl NoEffect {
    pub fn struck(request: &Parts) -> bool {
        request.extensions.get::<Self>().is_some()
    }
}

impl Fault {
    /// [`Fault::Latency`] of this length.
    pub fn latency(delay: Duration) -> Self {
        Self::Latency { delay_ms: delay.as_millis() as u64 }
    }

    /// [`Fault::Error`] with the status's usual words.
    pub fn status(status: u16) -> Self {
        Self::Error { status, message: None, retry_after_s: None }
    }

    /// [`Fault::Error`] with these words.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::Error { status, message: Some(message.into()), retry_after_s: None }
    }

    /// [`Fault::Page`] in HTML, for a request that goes no further.
    pub fn page(status: u16) -> Self {
        Self::Page { status, body: format!("<html><body><h1>{status}</h1></body></html>"), passed_on: false }
    }

    /// A 429 with a `Retry-After` header.
    pub fn throttled(retry_after: Duration) -> Self {
        Self::Error { status: 429, message: None, retry_after_s: Some(retry_after.as_secs()) }
    }

    /// [`Fault::LateRequest`] that takes effect only on [`Injected::release`].
    pub fn late_until_released() -> Self {
        Self::LateRequest { delay_ms: None }
    }
}

/// A fault and the requests that it strikes: all of them, until narrowed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    fault: Fault,
    method: Option<String>,
    path: Option<String>,
    #[serde(default)]
    writes: bool,
    #[serde(default)]
    skip: u64,
    times: Option<u64>,
    probability: Option<f64>,
    #[serde(default)]
    seed: u64,
}

impl Rule {
    /// Strikes every request with `fault`.
    pub fn new(fault: Fault) -> Self {
        Self {
            fault,
            method: None,
            path: None,
            writes: false,
            skip: 0,
            times: None,
            probability: None,
            seed: 0,
        }
    }

    /// Only requests with this method.
    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..self }
    }

    /// Only requests whose path contains `part`.
    pub fn path(self, part: impl Into<String>) -> Self {
        Self { path: Some(part.into()), ..self }
    }

    /// Only requests that the platform counts as writes.
    pub fn writes(self) -> Self {
        Self { writes: true, ..self }
    }

    /// Lets the first `count` matching requests pass.
    pub fn skip(self, count: u64) -> Self {
        Self { skip: count, ..self }
    }

    /// Strikes at most `count` times.
    pub fn times(self, count: u64) -> Self {
        Self { times: Some(count), ..self }
    }

    /// Strikes each matching request with this chance, from 0 to 1. One seed gives one sequence.
    pub fn probability(self, chance: f64, seed: u64) -> Self {
        Self { probability: Some(chance), seed, ..self }
    }

    /// Why the rule could never work, if so.
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        if matches!(self.fault, Fault::Error { status, .. } | Fault::Page { status, .. } if !(200..=999).contains(&status))
        {
            return Some("status must be from 200 to 999");
        }
        let impossible = self.probability.is_some_and(|chance| !(0.0..=1.0).contains(&chance));
        impossible.then_some("probability must be from 0 to 1")
    }

    fn matches(&self, request: &Parts, write: bool) -> bool {
        (write || !(self.writes || self.fault == Fault::NoEffect))
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(request.method.as_str()))
            && self.path.as_ref().is_none_or(|part| request.uri.path().contains(part))
    }
}

/// The rules in force. Latencies add up; of the other faults, the oldest matching rule wins.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Rules>>);

#[derive(Default)]
struct Rules {
    armed: Vec<Armed>,
    last_id: u64,
}

struct Armed {
    id: u64,
    rule: Rule,
    matched: u64,
    dice: fastrand::Rng,
    progress: Progress,
}

impl Armed {
    fn fires(&mut self, request: &Parts, write: bool) -> bool {
        let spent = self.rule.times.is_some_and(|times| self.progress.borrow().fired >= times);
        if spent || !self.rule.matches(request, write) {
            return false;
        }
        self.matched += 1;
        self.matched > self.rule.skip && self.rule.probability.is_none_or(|chance| self.dice.f64() < chance)
    }
}

impl Drop for Armed {
    // Once the rule is gone, what it held back must not wait for ever.
    fn drop(&mut self) {
        self.progress.send_modify(|counts| counts.released = true);
    }
}

type Progress = watch::Sender<Counts>;

#[derive(Default)]
struct Counts {
    fired: u64,
    landed: u64,
    released: bool,
}

impl Faults {
    /// Puts a rule in force. It stays until removed, whether or not the handle is kept.
    pub fn add(&self, rule: Rule) -> Injected {
        let mut rules = lock(&self.0);
        rules.last_id += 1;
        let (id, progress) = (rules.last_id, Progress::default());
        let dice = fastrand::Rng::with_seed(rule.seed);
        rules.armed.push(Armed { id, rule, matched: 0, dice, progress: progress.clone() });
        Injected { id, progress, faults: self.clone() }
    }

    /// Removes every rule, and releases what they held back.
    pub fn clear(&self) {
        lock(&self.0).armed.clear();
    }

    pub(crate) fn remove(&self, id: u64) -> bool {
        lock(&self.0).armed.extract_if(.., |armed| armed.id == id).count() > 0
    }

    /// Each rule with its id and how often it fired.
    pub(crate) fn list(&self) -> Vec<(u64, Rule, u64)> {
        let row = |armed: &Armed| (armed.id, armed.rule.clone(), armed.progress.borrow().fired);
        lock(&self.0).armed.iter().map(row).collect()
    }

    /// The faults that strike this request: any latencies, and at most one other.
    pub(crate) fn strikes(&self, request: &Parts, write: bool) -> (Duration, Option<Strike>) {
        let (mut latency, mut strike) = (Duration::ZERO, None);
        for armed in &mut lock(&self.0).armed {
            let is_latency = matches!(armed.rule.fault, Fault::Latency { .. });
            if !(is_latency || strike.is_none()) || !armed.fires(request, write) {
                continue;
            }
            armed.progress.send_modify(|counts| counts.fired += 1);
            let fired = Strike { fault: armed.rule.fault.clone(), progress: armed.progress.clone() };
            match fired.fault {
                Fault::Latency { delay_ms } => latency += Duration::from_millis(delay_ms),
                _ => strike = Some(fired),
            }
        }
        (latency, strike)
    }
}

/// A fault at work on one request. Dropping it says that the request has been dealt with.
pub(crate) struct Strike {
    pub fault: Fault,
    progress: Progress,
}

impl Strike {
    /// Returns a wait that ends on release, or after the delay if there is one.
    pub fn held(&self, delay_ms: Option<u64>) -> impl Future<Output = ()> + use<> {
        let mut progress = self.progress.subscribe();
        let limit = delay_ms.map_or(Duration::MAX, Duration::from_millis);
        async move {
            let _ = tokio::time::timeout(limit, progress.wait_for(|counts| counts.released)).await;
        }
    }
}

impl Drop for Strike {
    fn drop(&mut self) {
        self.progress.send_modify(|counts| counts.landed += 1);
    }
}

/// A rule in force.
#[derive(Clone)]
pub struct Injected {
    pub(crate) id: u64,
    progress: Progress,
    faults: Faults,
}

impl Injected {
    /// How many requests it has struck.
    pub fn fired(&self) -> u64 {
        self.progress.borrow().fired
    }

    /// Waits until it has struck a request.
    pub async fn wait_fired(&self) {
        let _ = self.progress.subscribe().wait_for(|counts| counts.fired > 0).await;
    }

    /// Waits until it has struck, and the platform has handled every struck request that it ever will.
    pub async fn wait_landed(&self) {
        let landed = |counts: &Counts| counts.fired > 0 && counts.landed == counts.fired;
        let _ = self.progress.subscribe().wait_for(landed).await;
    }

    /// Lets late requests and replies go, now and from now on.
    pub fn release(&self) {
        self.progress.send_modify(|counts| counts.released = true);
    }

    /// Takes the rule out of force, and releases what it held back.
    pub fn remove(&self) {
        self.faults.remove(self.id);
    }
}
