//! Stands between the engine and a driver, and makes one write go wrong.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;
use uuid::Uuid;
use vmjobs_engine::{
    Call, Fault, Finding, Identity, Installation, Interrupted, Journal, Listed, Locator, Lock, MemoryJournal,
    Needs, Observation, Order, Plan, Platform, Prepared, Probe, Progress, Provenance, Record, Reopened,
    Request, Sent, Support, View,
};
use vmjobs_schemas::{Code, Failure, Job, Spec, VmSpec, spec::WantedPower};

use super::{Finished, POLICY, World, finished};
use crate::wait::within;

/// What can go wrong with one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The worker dies with the intent journaled and nothing sent.
    CrashBeforeCall,
    /// The worker dies with the call answered and the answer not journaled.
    CrashAfterCall,
    /// The worker dies just after it has journaled the answer.
    CrashAfterJournal,
    /// The call takes effect, and the reply is lost.
    LostReply,
    /// The call times out, and arrives after the first probe has found nothing.
    LateRequest,
    /// The platform turns the call down once.
    TransientError,
    /// The platform turns the call down for good.
    Refusal,
    /// An operator cancels the job during the call.
    Cancel,
}

impl Mishap {
    /// What a write is struck with. Two try the driver's probe, which must say first no and then yes, so every write
    /// gets those. The rest are mostly the engine's to deal with, and take turns, unless `VMJOBS_ALL_MISHAPS` is set.
    pub(super) fn at(write: usize) -> impl Iterator<Item = Self> {
        let always = [Self::CrashBeforeCall, Self::CrashAfterCall];
        let in_turn = [
            Self::LateRequest,
            Self::Refusal,
            Self::CrashAfterJournal,
            Self::Cancel,
            Self::TransientError,
            Self::LostReply,
        ];
        let all = std::env::var_os("VMJOBS_ALL_MISHAPS").is_some();
        let chosen =
            in_turn.into_iter().enumerate().filter(move |(turn, _)| all || *turn == write % in_turn.len());
        always.into_iter().chain(chosen.map(|(_, mishap)| mishap))
    }

    pub(super) fn loses_the_answer(self) -> bool {
        matches!(self, Self::CrashBeforeCall | Self::CrashAfterCall | Self::LostReply | Self::LateRequest)
    }
}

pub(super) struct Run {
    pub finished: Finished,
    pub writes: usize,
    /// The summary of the step that the mishap struck.
    pub struck: Option<String>,
}

/// Is shown the number of writes so far and the journal, at each save and each start of a worker. If it
/// says true, the worker dies there and none takes over.
pub(super) type Watch<'a> = &'a (dyn Fn(usize, &Record) -> bool + Sync);

/// Both the job's platform and its journal, so that it can crash the worker between any two of their calls.
pub(super) struct Saboteur<'a> {
    watch: Watch<'a>,
    plan: Option<(Mishap, usize)>,
    journal: MemoryJournal,
    crashed: Notify,
    state: Mutex<State>,
}

struct State {
    platform: Arc<dyn Platform>,
    writes: usize,
    struck: Option<String>,
    crash_after_save: bool,
    late: Option<Late>,
}

struct Late {
    step: Value,
    token: Uuid,
    /// The clock stands still, so that however slow the machine is, the request arrives within `settle`.
    sent: Timestamp,
}

impl<'a> Saboteur<'a> {
    pub async fn run(world: &impl World, job: &Job, plan: Option<(Mishap, usize)>) -> Run {
        Self::run_until(world, job, plan, &|_, _| false).await.expect("a worker always takes over")
    }

    /// `None` if `watch` ended the run.
    pub async fn run_until(
        world: &impl World,
        job: &Job,
        plan: Option<(Mishap, usize)>,
        watch: Watch<'a>,
    ) -> Option<Run> {
        let state = State {
            platform: world.platform(),
            writes: 0,
            struck: None,
            crash_after_save: false,
            late: None,
        };
        let this = Self {
            watch,
            plan,
            journal: MemoryJournal::default(),
            crashed: Notify::new(),
            state: state.into(),
        };
        let running = async {
            loop {
                // Through JSON, as it would reach another worker.
                let stored = serde_json::to_string(&this.journal.record()).expect("a record serializes");
                let record: Option<Record> = serde_json::from_str(&stored).expect("a record reads back");
                if record.as_ref().is_some_and(|record| this.is_fatal(record)) {
                    return None;
                }
                tokio::select! {
                    next = vmjobs_engine::run(&this, job, record, &this, POLICY) => {
                        if let Some(finished) = finished(next).await {
                            return Some(finished);
                        }
                    }
                    () = this.crashed.notified() => this.state().platform = world.platform(),
                }
            }
        };
        let finished = within(&format!("{} with {plan:?} to end", job.action), running).await?;
        let state = this.state();
        Some(Run { finished, writes: state.writes, struck: state.struck.clone() })
    }

    fn is_fatal(&self, record: &Record) -> bool {
        let writes = self.state().writes;
        (self.watch)(writes, record)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic while it was held")
    }

    fn inner(&self) -> Arc<dyn Platform> {
        self.state().platform.clone()
    }

    /// Counts a write, and says what is to go wrong with it.
    fn next_write(&self) -> Option<Mishap> {
        let mut state = self.state();
        state.writes += 1;
        let record = self.journal.record().expect("a write is journaled before it is sent");
        let (mishap, _) = self.plan.filter(|(_, write)| write + 1 == state.writes)?;
        state.struck = Some(record.step_in_flight().expect("its intent is journaled").summary);
        Some(mishap)
    }

    async fn crash<T>(&self) -> T {
        self.crashed.notify_one();
        std::future::pending().await
    }
}

#[async_trait]
impl Platform for Saboteur<'_> {
    async fn send(&self, step: &Value, call: &Call<'_>) -> Result<Sent, Fault> {
        let injected = |code| Failure::new(code, "injected");
        let inner = self.inner();
        match self.next_write() {
            None => {}
            Some(Mishap::CrashBeforeCall) => return self.crash().await,
            Some(Mishap::CrashAfterCall) => {
                inner.send(step, call).await?;
                return self.crash().await;
            }
            Some(Mishap::CrashAfterJournal) => self.state().crash_after_save = true,
            Some(Mishap::LostReply) => {
                inner.send(step, call).await?;
                return Err(Fault::Unanswered(injected(Code::Unanswered)));
            }
            Some(Mishap::LateRequest) => {
                self.state().late =
                    Some(Late { step: step.clone(), token: call.token, sent: Timestamp::now() });
                return Err(Fault::Unanswered(injected(Code::Unanswered)));
            }
            Some(Mishap::TransientError) => return Err(Fault::Transient(injected(Code::Busy))),
            Some(Mishap::Refusal) => return Err(Fault::Permanent(injected(Code::PlatformError))),
            Some(Mishap::Cancel) => self.journal.give(Order::Cancel),
        }
        inner.send(step, call).await
    }

    async fn probe(&self, step: &Value, call: &Call<'_>) -> Result<Probe, Fault> {
        let inner = self.inner();
        let found = inner.probe(step, call).await;
        let late = self.state().late.take();
        if let Some(late) = late {
            // Nobody is listening for the reply any more.
            let _ = inner.send(&late.step, &Call { token: late.token, ..*call }).await;
        }
        found
    }

    fn support(&self) -> &'static Support {
        self.inner().support()
    }

    async fn read(&self, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Observation, Fault> {
        self.inner().read(vm, needs).await
    }

    fn view_deleted(&self, seen: &Observation) -> Option<View> {
        self.inner().view_deleted(seen)
    }

    fn boot_slot(&self, seen: &Observation, spec: &VmSpec) -> Option<String> {
        self.inner().boot_slot(seen, spec)
    }

    fn translate(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Plan<Value>, Failure> {
        self.inner().translate(request, seen)
    }

    fn predict(&self, step: &Value, call: &Call<'_>, seen: &Observation) -> Result<Observation, Failure> {
        self.inner().predict(step, call, seen)
    }

    fn took_effect(&self, request: &Request<'_, Value>, seen: &Observation) -> Result<Option<bool>, Failure> {
        self.inner().took_effect(request, seen)
    }

    fn start_again(&self, seen: &Observation) -> Option<Value> {
        self.inner().start_again(seen)
    }

    fn wanted_power(&self, spec: &Spec, seen: &Observation) -> Result<Option<WantedPower>, Failure> {
        self.inner().wanted_power(spec, seen)
    }

    async fn prepare(&self, step: &mut Value, call: &Call<'_>) -> Result<Prepared, Fault> {
        self.inner().prepare(step, call).await
    }

    async fn poll(&self, step: &Value, task: &str, call: &Call<'_>) -> Result<Progress, Fault> {
        self.inner().poll(step, task, call).await
    }

    async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        self.inner().provenance(image).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.inner().ping().await
    }

    async fn installation(&self) -> Result<Installation, Fault> {
        self.inner().installation().await
    }

    async fn check(&self) -> Vec<Finding> {
        self.inner().check().await
    }

    async fn nodes(
        &self,
        storages: Option<&std::collections::BTreeSet<String>>,
    ) -> Result<Vec<vmjobs_engine::Node>, Fault> {
        self.inner().nodes(storages).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        self.inner().list().await
    }

    async fn whereabouts(&self) -> Result<vmjobs_engine::Whereabouts, Fault> {
        self.inner().whereabouts().await
    }
}

#[async_trait]
impl Journal for Saboteur<'_> {
    fn now(&self) -> Timestamp {
        self.state().late.as_ref().map_or_else(Timestamp::now, |late| late.sent)
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        self.journal.save(record).await?;
        let crash = std::mem::take(&mut self.state().crash_after_save);
        if crash || self.is_fatal(record) { self.crash().await } else { Ok(()) }
    }

    async fn lock(&self, vm: &Identity) -> Result<Lock, Interrupted> {
        self.journal.lock(vm).await
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        Ok(())
    }

    fn order(&self) -> Option<Order> {
        self.journal.order()
    }

    fn reopened(&self) -> Option<Reopened> {
        None
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        self.journal.sleep(length).await
    }
}
