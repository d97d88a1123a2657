//! What this worker may do, by what it has found at its targets and what Redis has made of that.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use vmjobs_engine::Installation;

use crate::config::{Caution, Config};

/// What this worker has found at a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Looking,
    /// It has asked, and was told to come back later.
    Throttled,
    /// It has reloaded its settings, and stays ready while it finds out where they lead.
    LookingAgain,
    Reached(Installation),
    Failed(String),
}

pub struct Clearance {
    state: watch::Sender<State>,
    /// There is something to tell Redis.
    pub(super) news: Notify,
    pub(super) limits_are_stale: AtomicBool,
}

#[derive(Default)]
struct State {
    has_clients: bool,
    reaches: BTreeMap<String, Reach>,
    /// The targets whose installation Redis has compared, each with why it is the wrong one, if it is.
    compared: BTreeMap<String, Option<String>>,
    /// Until then Redis counts this worker as live, and would bar its claims if a target were moved.
    valid_until: Option<Instant>,
    caution: Option<Caution>,
}

impl State {
    fn serves(&self, target: &str) -> bool {
        self.compared.get(target) == Some(&None) && self.valid_until.is_some_and(|end| Instant::now() < end)
    }

    fn has_failed(&self, target: &str) -> bool {
        matches!(self.reaches.get(target), Some(Reach::Failed(_)))
    }
}

impl Clearance {
    pub fn new(config: &Config) -> Self {
        let reaches = config.targets.keys().map(|name| (name.to_string(), Reach::Looking)).collect();
        Self {
            state: watch::Sender::new(State {
                reaches,
                has_clients: !config.clients.is_empty(),
                ..State::default()
            }),
            news: Notify::new(),
            limits_are_stale: AtomicBool::new(false),
        }
    }

    /// After a reload, no target is served until its installation has been compared again.
    pub fn take_up(&self, config: &Config) {
        self.state.send_modify(|state| {
            let reach = |name: String| match state.reaches.remove(&name) {
                Some(Reach::Reached(_)) | None => (name, Reach::LookingAgain),
                Some(reach) => (name, reach),
            };
            state.reaches = config.targets.keys().map(ToString::to_string).map(reach).collect();
            state.compared.clear();
            state.has_clients = !config.clients.is_empty();
        });
        self.news.notify_one();
    }

    /// Whether this worker may take the target's jobs, and read its VMs for them.
    pub fn serves(&self, target: &str) -> bool {
        self.state.borrow().serves(target)
    }

    pub async fn until_serves(&self, target: &str) {
        self.until(|state| state.serves(target)).await;
    }

    /// Why what this worker would read there is not the target's, if it is not.
    pub fn why_elsewhere(&self, target: &str) -> Option<String> {
        self.state.borrow().compared.get(target).cloned().flatten()
    }

    /// Takes this worker out for the target, until its lookout gets through again.
    pub fn lose(&self, target: &str, reason: &str) {
        self.set_reach(target, Reach::Failed(reason.into()));
    }

    /// Waits until this worker may admit jobs, or may not. One with no clients would let anyone do anything, so it
    /// may only once it knows that the others have none either.
    pub async fn until_may_admit_is(&self, wanted: bool) {
        let may =
            |state: &State| state.has_clients || state.caution.is_some_and(|agreed| !agreed.has_clients);
        self.until(|state| may(state) == wanted).await;
    }

    /// The longest of any worker, if that is known.
    pub fn retention(&self) -> Option<Duration> {
        self.caution().map(|agreed| Duration::from_millis(agreed.retention_ms))
    }

    /// The longest of any worker, if that is known.
    pub fn settle(&self) -> Option<Duration> {
        self.caution().map(|agreed| Duration::from_millis(agreed.settle_ms))
    }

    /// Whether a target's limits in Redis have been found to be those of a worker that has gone. It says so once.
    pub fn take_stale_limits(&self) -> bool {
        self.limits_are_stale.swap(false, Ordering::Relaxed)
    }

    pub(super) fn caution(&self) -> Option<Caution> {
        self.state.borrow().caution
    }

    pub(super) fn reaches(&self) -> BTreeMap<String, Reach> {
        self.state.borrow().reaches.clone()
    }

    pub(super) fn reach(&self, target: &str) -> Option<Reach> {
        self.state.borrow().reaches.get(target).cloned()
    }

    pub(super) fn set_reach(&self, target: &str, reach: Reach) {
        let is_news = self.state.send_if_modified(|state| {
            // A job may outlast its target's place in the configuration.
            let is_news = state.reaches.get(target).is_some_and(|known| *known != reach);
            if is_news {
                state.reaches.insert(target.into(), reach);
                state.compared.remove(target);
            }
            is_news
        });
        if is_news {
            self.news.notify_one();
        }
    }

    pub(super) async fn until_failed(&self, target: &str) {
        self.until(|state| state.has_failed(target)).await;
    }

    /// Takes Redis's answer to what was `told`: for each target in turn, why this worker is out, if it is.
    pub(super) fn accept(
        &self,
        told: &BTreeMap<String, Reach>,
        outs: impl Iterator<Item = Option<String>>,
        caution: Caution,
        valid_until: Instant,
    ) {
        self.state.send_modify(|state| {
            for ((target, reach), out) in told.iter().zip(outs) {
                if matches!(reach, Reach::Reached(_)) && state.reaches.get(target) == Some(reach) {
                    state.compared.insert(target.clone(), out);
                }
            }
            (state.caution, state.valid_until) = (Some(caution), Some(valid_until));
        });
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.map(drop).expect("we hold the sender");
    }
}
