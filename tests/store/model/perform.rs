//! Does each operation to both the store and the model, and compares their answers.

use jiff::Timestamp;
use serde_json::json;
use vmjobs_engine::Whereabouts;
use vmjobs_schemas::{BatchState, Code, Status};
use vmjobs_worker::{
    config::Config,
    store::{
        Admission, Audited, Handout, HeldCopy, Incoming, JobFilter, Look, Migration, Operated, Operation,
        Origin, Registration, Store, TargetReport,
    },
};

use super::{
    expected::{Model, has_failed},
    operations::{LEASE, NODES, Op, RETENTION, Spec, Vm, duration},
    updates,
};
use crate::store::{desk::incoming, presence};

pub struct Trial<'a> {
    pub model: Model,
    pub store: &'a Store,
    pub config: Config,
    /// The copies in the broker's hold queue.
    pub held: Vec<HeldCopy>,
    /// Those in its ledger, each with its position.
    pub ledger: Vec<(u64, HeldCopy)>,
    epoch: String,
    /// The notices that were taken last.
    sending: Handout,
    /// The looks that were taken last, each with its job's arrival.
    looking: Vec<(Look, u64)>,
}

pub const REGISTRATION: Registration = Registration { set_up_before: false, overwrite: false };

fn timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap()
}

fn job_of(spec: &Spec) -> Incoming {
    let batch = spec.batch.map(|id| match id {
        "careful" => json!({"id": id, "canary": 2, "max_parallel": 2, "max_failures": 2}),
        "wide" => json!({"id": id, "canary": "none", "max_failures": 1}),
        _ => json!({"id": id}),
    });
    let only_for = |action, value| (spec.action == action).then_some(value);
    let more = json!({
        "action": spec.action,
        "params": only_for("snapshot", json!({"snapshot": "before"})),
        "spec": only_for("update", json!({"proxmox": {"name": "b"}})).or(only_for("rebuild", json!({"image": "new"}))),
        "guard": only_for("delete", json!({"snapshots": [{"key": "k0", "vm": spec.vm}]})),
        "priority": if spec.bulk { "bulk" } else { "normal" },
        "not_before": spec.not_before.map(timestamp),
        "expires_at": spec.expires_at.map(timestamp),
        "after": spec.after.as_slice(),
        "batch": batch,
    });
    let origin = Origin { client: spec.client().map(String::from), ..Origin::default() };
    Incoming::new(incoming(spec.key, spec.vm, more).job, origin)
}

impl<'a> Trial<'a> {
    pub async fn start(store: &'a Store, config: Config, model: Model) -> Self {
        let epoch = store.register(&config, REGISTRATION).await.unwrap();
        Self {
            model,
            store,
            config,
            epoch,
            held: Vec::new(),
            ledger: Vec::new(),
            sending: Handout::default(),
            looking: Vec::new(),
        }
    }

    pub async fn perform(&mut self, op: &Op) {
        match *op {
            Op::Pass(time) => self.model.now += time,
            Op::Register => {
                assert_eq!(self.store.migrate_a_batch(true).await.unwrap(), Migration::Done);
                assert_eq!(self.store.register(&self.config, REGISTRATION).await.unwrap(), self.epoch);
            }
            Op::Admit(ref specs) => self.admit(specs, false).await,
            Op::AdmitLost(ref spec) => self.admit(std::slice::from_ref(spec), true).await,
            Op::Claim(most) => {
                let claims = self.store.claim("lab", "tester", most, duration(LEASE)).await.unwrap().0.claims;
                assert!(claims.len() <= most);
                claims.iter().for_each(|claim| self.model.claimed(claim));
            }
            Op::Update(ref updates) => updates::perform(self.store, &mut self.model, updates).await,
            Op::Cancel(key) => self.cancel(key).await,
            Op::Abandon(key) => self.abandon(key).await,
            Op::Retry(key) => self.retry(key).await,
            Op::Resolve(key, verdict) => self.resolve(key, verdict).await,
            Op::PauseTarget(pause) => {
                let name = "lab";
                let verb =
                    if pause { Operation::PauseTarget { name } } else { Operation::ResumeTarget { name } };
                self.operate(verb, Some(true)).await;
                self.model.paused = pause;
                if !pause {
                    self.model.throttled_until = 0;
                }
            }
            Op::ResumeBatch(id) => {
                let allowed = self.model.batches.get(id).map(|batch| !batch.cancelled);
                self.operate(Operation::ResumeBatch { id }, allowed).await;
            }
            Op::CancelBatch(id) => {
                self.operate(Operation::CancelBatch { id }, self.model.batches.get(id).map(|_| true)).await;
                self.model.batches.entry(id).and_modify(|batch| batch.cancelled = true);
            }
            Op::Ping(answered) => {
                let installation = presence::at(&["x"], "one");
                let report = TargetReport {
                    installation: answered.then_some(&installation),
                    failure: (!answered).then_some("no answer"),
                    ..presence::undecided()
                };
                self.store.announce(&presence::presence("tester", report)).await.unwrap();
                self.model.down = !answered;
            }
            Op::Look(answer) => self.look(answer).await,
            Op::Locate { nodes, vms, is_silent } => {
                let vms = vms.iter().map(|vm| (vm.to_string(), NODES[0].into())).collect();
                let found = Whereabouts { nodes, vms, silent: is_silent.then(|| NODES[1].into()) };
                self.store.locate("lab", Some(&found)).await.unwrap();
            }
            Op::Tick => assert_eq!(self.store.tick(duration(RETENTION)).await.unwrap().epoch, self.epoch),
            Op::Send(most) => self.send_notices(most).await,
            Op::Audit => self.audit().await,
            Op::Inspect => self.inspect().await,
        }
    }

    async fn admit(&mut self, specs: &[Spec], lost: bool) {
        let published = |spec: &Spec| spec.age().map(|age| timestamp(self.model.now - age).into());
        let jobs: Vec<_> =
            specs.iter().map(|spec| Incoming { lost, published: published(spec), ..job_of(spec) }).collect();
        let (answers, copies) =
            self.store.admit(&self.epoch, &jobs.iter().collect::<Vec<_>>()).await.unwrap();
        self.held.extend(copies);
        let model = &mut self.model;
        for (spec, answer) in specs.iter().zip(answers) {
            let lacks_dependency = spec.after.is_some_and(|key| !model.jobs.contains_key(key));
            match (model.jobs.get(spec.key), &answer) {
                (Some(known), Admission::Conflict(_)) if known.spec != *spec => {}
                (Some(known), Admission::Replay(_))
                    if known.spec == *spec && known.status.is_final() && !lost => {}
                (Some(known), Admission::Duplicate)
                    if known.spec == *spec && (lost || !known.status.is_final()) => {}
                (None, Admission::Lost) if lost => {
                    model.begin(spec.clone());
                    model.end(spec.key, Status::InDoubt);
                }
                (None, Admission::Refused(why))
                    if lacks_dependency && why.code == Code::UnknownDependency => {}
                (None, Admission::Admitted) if !lacks_dependency && !lost => {
                    model.begin(spec.clone());
                    model.announce(spec.key, Status::Queued);
                }
                (known, _) => panic!("{answer:?} for {spec:?}, with {known:?}"),
            }
        }
    }

    /// `allowed` is `None` where the job or batch does not exist.
    async fn operate(&self, operation: Operation<'_>, allowed: Option<bool>) -> bool {
        let answer = match self.store.operate(operation, "operator").await.unwrap() {
            Operated::Done => Some(true),
            Operated::Refused(_) => Some(false),
            Operated::NotFound => None,
        };
        assert_eq!(answer, allowed, "whether {operation:?} is done");
        answer == Some(true)
    }

    async fn cancel(&mut self, key: &str) {
        let status = self.model.jobs.get(key).map(|job| job.status);
        let allowed = status.map(|status| !status.is_final() || status == Status::Cancelled);
        if self.operate(Operation::Cancel { key }, allowed).await {
            let job = self.model.job(key);
            (job.cancelled, job.due) = (true, 0);
        }
    }

    async fn abandon(&mut self, key: &str) {
        let status = self.model.jobs.get(key).map(|job| job.status);
        let allowed = status.map(|it| !it.is_final() || matches!(it, Status::Cancelled | Status::InDoubt));
        if !self.operate(Operation::Abandon { key }, allowed).await || status.is_some_and(Status::is_final) {
            return;
        }
        let job = self.model.job(key);
        if job.written {
            self.model.end(key, Status::InDoubt);
        } else {
            (job.cancelled, job.lease) = (true, None);
        }
    }

    async fn retry(&mut self, key: &str) {
        let model = &self.model;
        let allowed = model.jobs.get(key).map(|job| {
            let batch_is_cancelled = job.spec.batch.is_some_and(|id| model.batches[id].cancelled);
            let is_doomed =
                job.spec.after.and_then(|key| model.jobs.get(key)).is_some_and(|job| has_failed(job.status));
            job.status.is_final() && job.status != Status::Succeeded && !batch_is_cancelled && !is_doomed
        });
        if self.operate(Operation::Retry { key }, allowed).await {
            let model = &mut self.model;
            if model.job(key).status == Status::InDoubt {
                model.end(key, Status::Failed);
            }
            let spec = model.job(key).spec.clone();
            model.begin(spec);
            model.announce(key, Status::Queued);
        }
    }

    async fn resolve(&mut self, key: &str, verdict: Status) {
        let allowed = self.model.jobs.get(key).map(|job| job.status == Status::InDoubt);
        if self.operate(Operation::Resolve { key, succeeded: verdict == Status::Succeeded }, allowed).await {
            match (verdict, &self.model.job(key).journal) {
                (Status::Succeeded, Some(_)) => self.model.go_on(key),
                _ => self.model.end(key, verdict),
            }
        }
    }

    async fn look(&mut self, answer: Option<Option<Vm>>) {
        let mut sightings = Vec::new();
        for (look, arrival) in &self.looking {
            sightings.push(answer.map_or(look.failed(None), |vm| look.saw(vm.map(Vm::identity))));
            let job = self.model.jobs.get_mut(look.key.as_str()).filter(|job| job.arrival == *arrival);
            if let Some((job, vm)) = job.zip(answer) {
                job.settle(vm.and_then(|vm| vm.uid));
            }
        }
        let looks = self.store.pin("lab", "tester", &sightings, 4, duration(LEASE)).await.unwrap();
        let model = &self.model;
        assert!(looks.is_empty() || !model.down && model.now >= model.throttled_until, "the target was read");
        let with_arrival = |look: Look| {
            let job = &model.jobs[look.key.as_str()];
            assert!(job.spec.pins() && job.meant.is_none() && job.lease.is_none(), "{job:?} needs no look");
            (look, job.arrival)
        };
        self.looking = looks.into_iter().map(with_arrival).collect();
    }

    async fn send_notices(&mut self, most: usize) {
        let numbers = |handout: &Handout| -> Vec<u64> {
            handout
                .notices
                .iter()
                .map(|notice| notice.id.rsplit(':').next().unwrap().parse().unwrap())
                .collect()
        };
        let (model, confirmed) = (&mut self.model, numbers(&self.sending));
        model.outbox.retain(|number| !confirmed.contains(number));
        for (number, time) in model.jobs.values_mut().filter_map(|job| job.result.as_mut()) {
            *time = time.or(confirmed.contains(number).then_some(model.now));
        }
        let taken = self.store.exchange_notices(&self.sending, most, duration(LEASE)).await.unwrap();
        assert_eq!(numbers(&taken), model.outbox.iter().copied().take(most).collect::<Vec<_>>());
        // A repeat confirms nothing more, and finds the turn taken.
        let repeated = self.store.exchange_notices(&self.sending, 0, duration(LEASE)).await.unwrap();
        assert!(repeated.notices.is_empty());
        for (notice, copy) in taken.notices.iter().zip(taken.copies.clone()) {
            match notice.result().filter(|result| result.status != Status::InDoubt) {
                Some(_) => {
                    self.ledger.extend(copy.map(|copy| (self.store.marks().seen().unwrap().number, copy)))
                }
                None => self.held.extend(copy),
            }
        }
        self.sending = taken;
    }

    async fn audit(&mut self) {
        let (verdicts, renewed) = self.store.audit(&self.held.iter().collect::<Vec<_>>()).await.unwrap();
        assert!(!verdicts.contains(&Audited::Lost));
        for (key, job) in &self.model.jobs {
            let has_copy = |copies: &[HeldCopy]| copies.iter().any(|copy| copy.summary.name == **key);
            let is_done = job.status != Status::InDoubt && matches!(job.result, Some((_, Some(_))));
            assert_eq!(has_copy(&renewed), has_copy(&self.held) && !is_done, "whether {key} keeps a copy");
        }
        self.held = renewed;
    }

    async fn inspect(&self) {
        let listed = self.store.jobs(&JobFilter::default(), 100).await.unwrap().jobs;
        assert_eq!(listed.len(), self.model.jobs.len());
        for view in listed {
            let job = &self.model.jobs[view.report.key.as_str()];
            let is_waiting = !job.status.is_final() && job.lease.is_none();
            assert_eq!(
                (view.report.status, view.waiting.is_some(), view.submitted_at),
                (job.status, is_waiting, timestamp(job.submitted))
            );
        }
        let target = self.store.targets().await.unwrap().remove(0);
        let is_up = target.workers > 0 && !self.model.down;
        assert_eq!((target.up, target.paused_by.is_some()), (is_up, self.model.paused));
        let batches = self.store.batches(None, 10).await.unwrap();
        assert_eq!(batches.len(), self.model.batches.len());
        let paused: Vec<_> = batches.into_iter().filter(|it| it.status.state == BatchState::Paused).collect();
        let listed = self.store.paused_batches(None, 10).await.unwrap();
        assert!(
            listed.len() == paused.len()
                && paused.iter().all(|it| listed.iter().any(|one| one.status == it.status)),
            "{listed:?}"
        );
    }
}
