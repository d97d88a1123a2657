//! A store with the target `lab`, and short ways to do what a worker would.

use std::{ops::Deref, time::Duration};

use serde_json::{Value, json};
use vmjobs_engine::{Identity, Lock};
use vmjobs_schemas::{Code, Event, Failure, Outcome, Status, Step, api::JobView};
use vmjobs_tests::{conformance, site::Site, wait::until};
use vmjobs_worker::store::{
    Admission, Checkpoint, Claim, Error, Handout, HeldCopy, Incoming, LeaseId, Notice, Operated, Operation,
    Origin, Registration, Release, Saved, Store,
};

use crate::worker_view::WorkerView;

pub const LONG: Duration = Duration::from_secs(600);

pub struct Desk {
    pub site: Site,
    pub epoch: String,
    store: Store,
}

impl Deref for Desk {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Desk {
    /// `limits` is TOML for the target's table.
    pub async fn new(limits: &str) -> Self {
        Self::on(Site::new(&format!("[targets.lab]\ndriver = 'proxmox'\n{limits}")), false).await
    }

    pub async fn on(site: Site, set_up_before: bool) -> Self {
        let store = site.store();
        let registration = Registration { set_up_before, overwrite: true };
        let epoch = store.register(&site.parsed_config(), registration).await.unwrap();
        Self { site, epoch, store }
    }

    /// Admits a `reset`, unless `more` says otherwise.
    pub async fn add(&self, key: &str, vm: &str, more: Value) {
        let verdict = self.offer(incoming(key, vm, more)).await;
        assert!(matches!(verdict, Admission::Admitted), "{key}: {verdict:?}");
    }

    /// Likewise, and returns the copy for the broker.
    pub async fn add_and_copy(&self, key: &str, vm: &str, more: Value) -> HeldCopy {
        self.admit(&self.epoch, &[&incoming(key, vm, more)]).await.unwrap().1.remove(0)
    }

    pub async fn offer(&self, incoming: Incoming) -> Admission {
        self.admit(&self.epoch, &[&incoming]).await.unwrap().0.remove(0)
    }

    /// Claims all that can be, and asserts which jobs those are.
    pub async fn expect<const N: usize>(&self, keys: [&str; N]) -> [Claim; N] {
        let claims = self.claim_for(LONG).await;
        assert_eq!(claims.iter().map(|claim| claim.lease_id.key.as_str()).collect::<Vec<_>>(), keys);
        claims.try_into().unwrap()
    }

    pub async fn claim_for(&self, lease: Duration) -> Vec<Claim> {
        self.claim("lab", "tester", 32, lease).await.unwrap().0.claims
    }

    /// Lets time pass until a job can be claimed.
    pub async fn next_claim(&self) -> Claim {
        until("a claim", async || {
            self.tick(LONG).await.unwrap();
            self.claim("lab", "tester", 1, LONG).await.unwrap().0.claims.pop()
        })
        .await
    }

    /// Ticks until nothing is left that is due.
    pub async fn catch_up(&self) {
        while self.tick(LONG).await.unwrap().next == Some(Duration::ZERO) {}
    }

    /// Locks a VM that has an id and no name.
    pub async fn lock(&self, lease_id: &LeaseId, id: &str, revision: u32) -> Result<Option<Lock>, Error> {
        self.store.lock(lease_id, &nameless(id), revision).await
    }

    /// Journals a write that is about to be sent.
    pub async fn send(&self, lease_id: &LeaseId, revision: u32, step: &str) -> Saved {
        self.save(lease_id, LONG, revision, &in_flight(step), None).await.unwrap()
    }

    /// Everything in a job's timeline, as `what` or `what: detail`.
    pub async fn timeline(&self, key: &str) -> Vec<String> {
        let moments = self.view(key).await.timeline.into_iter();
        moments
            .map(|moment| {
                [Some(moment.what), moment.detail].into_iter().flatten().collect::<Vec<_>>().join(": ")
            })
            .collect()
    }

    /// Changes a job's stored state, as no script would.
    pub async fn edit_state(&self, key: &str, edit: impl FnOnce(&mut Value)) {
        let key = format!("{}:job:{key}", self.site.namespace);
        let stored: String = self.redis(redis::cmd("HGET").arg(&key).arg("state")).await;
        let mut state = serde_json::from_str(&stored).unwrap();
        edit(&mut state);
        self.redis::<()>(redis::cmd("HSET").arg(&key).arg("state").arg(state.to_string())).await;
    }

    pub async fn end(&self, claim: &Claim, status: Status) {
        let outcome = if status == Status::Succeeded { Outcome::default() } else { failure().into() };
        assert!(self.finish(&claim.lease_id, status, &outcome, 1).await.unwrap());
    }

    pub async fn retry_in(&self, claim: &Claim, delay: Duration) {
        let retry = Release::Retry { failure: failure(), attempts: 1, delay, throttle: None };
        assert!(self.release(&claim.lease_id, &retry).await.unwrap());
    }

    pub async fn order(&self, operation: Operation<'_>) {
        assert_eq!(self.operate(operation, "operator").await.unwrap(), Operated::Done);
    }

    pub async fn view(&self, key: &str) -> JobView {
        self.job(key).await.unwrap().unwrap_or_else(|| panic!("{key} is unknown")).0
    }

    /// The status, and the error's code if there is one.
    pub async fn status(&self, key: &str) -> (Status, Option<Code>) {
        let report = self.view(key).await.report;
        (report.status, report.outcome.error.map(|failure| failure.code))
    }

    pub async fn waits_for(&self, key: &str) -> String {
        self.view(key).await.waiting.unwrap_or_else(|| panic!("{key} is not waiting")).reason
    }

    /// Empties the outbox, as if the broker had confirmed it all.
    pub async fn send_notices(&self) -> Vec<Notice> {
        let (mut handout, mut sent) = (Handout::default(), Vec::new());
        loop {
            handout = self.exchange_notices(&handout, 500, LONG).await.unwrap();
            if handout.notices.is_empty() {
                return sent;
            }
            sent.extend(handout.notices.clone());
        }
    }

    /// Likewise, and returns the copies for the broker.
    pub async fn send_copies(&self) -> Vec<HeldCopy> {
        let handout = self.exchange_notices(&Handout::default(), 500, LONG).await.unwrap();
        self.exchange_notices(&handout, 0, LONG).await.unwrap();
        handout.copies.into_iter().flatten().collect()
    }

    pub async fn send_events(&self) -> Vec<Event> {
        self.send_notices().await.iter().filter_map(Notice::event).collect()
    }

    /// The keys in Redis, without the namespace.
    pub async fn redis_keys(&self) -> Vec<String> {
        let prefix = format!("{}:", self.site.namespace);
        let mut keys: Vec<String> = self.redis(redis::cmd("KEYS").arg(format!("{prefix}*"))).await;
        keys.sort();
        keys.iter().map(|key| key[prefix.len()..].to_owned()).collect()
    }

    /// Deletes every key of the namespace.
    pub async fn wipe(&self) {
        let keys: Vec<_> =
            self.redis_keys().await.iter().map(|key| format!("{}:{key}", self.site.namespace)).collect();
        self.redis::<()>(redis::cmd("DEL").arg(keys)).await;
    }

    pub async fn redis<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> T {
        let client = redis::Client::open(self.site.config["redis_url"].as_str().unwrap()).unwrap();
        command.query(&mut client.get_connection().unwrap()).unwrap()
    }
}

pub fn incoming(key: &str, vm: &str, more: Value) -> Incoming {
    let mut job = json!({"key": key, "vm": vm, "action": "reset"});
    job.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    Incoming::new(conformance::job(job), Origin::default())
}

pub fn nameless(id: &str) -> Identity {
    Identity { uid: Some(format!("uid-{id}")), ..Identity::unmade(id) }
}

pub fn failure() -> Failure {
    Failure::new(Code::PlatformError, "it broke")
}

pub fn soon(milliseconds: u64) -> String {
    (jiff::Timestamp::now() + Duration::from_millis(milliseconds)).to_string()
}

/// A job whose write is in flight. The step is also its journal.
pub fn in_flight(step: &str) -> Checkpoint {
    Checkpoint {
        journal: step.into(),
        written: true,
        occupying: true,
        steps_done: 0,
        step_in_flight: Some(Step { number: 1, of: 1, name: "reset".into(), summary: step.into() }),
        seen: None,
        node: None,
    }
}
