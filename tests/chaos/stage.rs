//! One stage: jobs flow and faults strike until there have been enough of both, and then all comes to rest.

use std::{
    cell::Cell,
    collections::HashSet,
    panic::AssertUnwindSafe,
    path::Path,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures::{FutureExt, future::join_all};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use vmjobs_schemas::Status;
use vmjobs_worker::store::{Operation, Store};

use crate::worker_view::WorkerView;
use crate::{
    client::{self, Producer, RETRY_PAUSE},
    evidence,
    faults::Saboteur,
    fleet,
    history::{History, Submitted, Work},
    judge::judge,
    kind::Kind,
    ledger::{Entries, Ledger},
    plan::Plan,
    report::Report,
    resumption,
    rig::{LEASES_TO_AN_AUDIT, MAX_CONCURRENT, Rig},
    workload::{BURST, Workload},
};

/// The longest time between bursts while the jobs wait for the faults to catch up.
const TRICKLE: Duration = Duration::from_secs(4);
/// With no new result for this long, the jobs that have none are taken to be lost. It is more than a
/// server is given to start.
const PATIENCE: Duration = Duration::from_secs(300);
/// With every stage on two cores, the calls to `rabbitmqctl` in one fault take over five minutes.
const LONGEST_FAULT: Duration = Duration::from_secs(900);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

/// What the parts of a running stage share.
struct Run<'a> {
    plan: &'a Plan,
    rig: &'a Rig,
    ledger: &'a Ledger,
    /// How many faults each lane has yet to strike.
    faults_left: Vec<Cell<usize>>,
}

pub async fn run(plan: Plan, lease: Duration, evidence: &Path) -> anyhow::Result<Report> {
    let rig = Rig::start(plan.stage, lease).await?;
    let every_event = plan.turns_jobs_away() || plan.has(Kind::QueueDeleted) || plan.has(Kind::OddMessages);
    let queue = client::subscribe(&rig.brokers, &rig.namespace, every_event).await?;
    let (ledger, store) = (Ledger::default(), rig.site.store());
    let faults_left = plan.lanes.iter().map(|lane| lane.len().into()).collect();
    let run = Run { plan: &plan, rig: &rig, ledger: &ledger, faults_left };

    let trouble = tokio::select! {
        // The servers' helpers panic when they cannot do as asked, and the evidence should outlive that.
        worked = AssertUnwindSafe(run.work()).catch_unwind() => worked.err().map(|_| "it panicked"),
        () = run.watch() => Some("it stalled"),
        () = client::listen(&rig.brokers, &queue, |news| ledger.hear(news)) => unreachable!("it never ends"),
        () = operate(&store, &ledger) => unreachable!("it never ends"),
    };
    let took = rig.ready.elapsed();
    let Entries { jobs, events, notices, faults, mut troubles, .. } = std::mem::take(&mut *ledger.lock());
    troubles.extend(trouble.map(String::from));
    let history = History {
        max_concurrent: MAX_CONCURRENT,
        filled: plan.has(Kind::RedisFull),
        jobs,
        effects: rig.sim.controls.effects.all(),
        events,
        notices,
        vms: fleet::record(&rig.sim),
        shared: fleet::shared_volumes(&rig.sim),
    };
    let mut report = Report::new(plan.stage, lease, took, &history, &faults, judge(&history), troubles);
    // A fault may have cut the first one's connection since it was last used.
    let store = rig.site.store();
    if !report.passes() {
        let folder = evidence.join(format!("vmjobs-chaos-{}-{}", plan.stage, rig.namespace));
        evidence::keep(&folder, &rig, &store, &history, &faults, &report).await?;
        report.evidence = Some(folder);
    } else if !faults.iter().any(|fault| fault.kind.loses_writes()) {
        // A restored job has a new timeline.
        report.resumptions = resumption::measure(&store, &history.events, &faults, lease).await?;
    }
    Ok(report)
}

impl Run<'_> {
    async fn work(&self) {
        let mut dice = Rng::with_seed(self.plan.seed);
        let lanes = self.plan.lanes.iter().zip(&self.faults_left);
        tokio::join!(
            self.produce(),
            join_all(lanes.map(|(lane, left)| self.sabotage(lane, left, dice.fork())))
        );
        self.ledger.until(|so_far| so_far.open.is_empty()).await;
        // A late effect or a second result would come by the time that the last copies are audited.
        sleep(self.rig.lease * LEASES_TO_AN_AUDIT + Duration::from_secs(1)).await;
        self.rig.workers.lock().await.iter_mut().for_each(|worker| worker.assert_alive());
    }

    /// Goes on until every fault has struck, so that none strikes an idle system.
    async fn produce(&self) {
        let (rig, ledger) = (self.rig, self.ledger);
        let (mut workload, mut producer) =
            (Workload::new(self.plan.seed), Producer::new(&rig.brokers, &rig.namespace));
        let is_over = |so_far: &Entries| {
            self.faults_left.iter().all(|left| left.get() == 0) && self.progress(so_far.jobs.len()) >= 1.0
        };
        while !is_over(&ledger.lock()) {
            let burst = workload.burst(Timestamp::now());
            for job in burst.iter().filter(|job| job.work == Work::Delete) {
                let is_idle = ledger.lock().open.values().all(|other| other.vm != job.vm);
                if is_idle && fleet::SHORT_LIVED.contains(&job.vm) {
                    fleet::lend_a_disk(&rig.sim, job.vm);
                }
            }
            ledger.lock().open.extend(burst.iter().map(|job| (job.key.clone(), job.clone())));
            self.submit(&mut producer, burst.clone()).await;
            ledger.lock().jobs.extend(burst);
            ledger.lock().wants_jobs = false;

            let sent = Instant::now();
            let is_due = |so_far: &Entries| {
                so_far.wants_jobs || so_far.jobs.len() < self.allowance() || sent.elapsed() > TRICKLE
            };
            ledger
                .until(|so_far| {
                    is_over(so_far) || so_far.open.len() + BURST <= self.plan.backlog() && is_due(so_far)
                })
                .await;
        }
    }

    /// A job is sent again only if it was refused, or the intake queue was deleted with it. The next burst waits.
    async fn submit(&self, producer: &mut Producer, mut jobs: Vec<Submitted>) {
        let ledger = self.ledger;
        if !self.plan.turns_jobs_away() {
            return producer.submit(&jobs).await;
        }
        while !jobs.is_empty() {
            let deletions = ledger.lock().intake_deletions;
            ledger.lock().unadmitted = jobs.iter().map(|job| (job.key.clone(), false)).collect();
            producer.submit(&jobs).await;
            let is_answered = |so_far: &Entries| so_far.unadmitted.values().all(|is_refused| *is_refused);
            ledger.until(|so_far| is_answered(so_far) || so_far.intake_deletions > deletions).await;
            if !ledger.lock().unadmitted.is_empty() {
                sleep(RETRY_PAUSE).await;
            }
            jobs.retain(|job| ledger.lock().unadmitted.contains_key(&job.key));
        }
    }

    /// How many jobs may have been sent before the slowest lane has struck its next fault.
    fn allowance(&self) -> usize {
        let lanes = self.plan.lanes.iter().zip(&self.faults_left);
        let allowed = lanes.map(|(lane, left)| self.plan.jobs * (lane.len() - left.get() + 1) / lane.len());
        allowed.min().unwrap_or(self.plan.jobs)
    }

    /// Spreads a lane's faults over the stage. Each strikes while a burst is under way.
    async fn sabotage(&self, lane: &[Kind], left: &Cell<usize>, mut dice: Rng) {
        let (ledger, mut saboteur) = (self.ledger, Saboteur::new(self.rig, self.ledger, dice.fork()));
        for (number, kind) in lane.iter().enumerate() {
            let due = (number as f64 + dice.f64()) / lane.len() as f64;
            ledger.until(|so_far| self.progress(so_far.jobs.len()) >= due).await;
            ledger.see_jobs_end(1).await;
            if self.plan.time_limit.is_some_and(|limit| self.rig.ready.elapsed() > limit) {
                break;
            }
            let struck = timeout(LONGEST_FAULT, saboteur.strike(*kind)).await;
            match struck.unwrap_or_else(|_| Err(anyhow::anyhow!("its outcome never came"))) {
                Ok(struck) => ledger.lock().faults.push(struck),
                Err(error) => {
                    ledger.lock().troubles.push(format!("{kind}, until {}: {error:#}", Timestamp::now()));
                    break;
                }
            }
            left.set(left.get() - 1);
        }
        left.set(0);
    }

    /// From 0 to 1, by the jobs or by the time limit, whichever is further on.
    fn progress(&self, jobs: usize) -> f64 {
        let by_time =
            self.plan.time_limit.map_or(0.0, |limit| self.rig.ready.elapsed().div_duration_f64(limit));
        by_time.max(jobs as f64 / self.plan.jobs.max(1) as f64)
    }

    /// Reports progress, and returns when there has been none for too long.
    async fn watch(&self) {
        let (stage, mut last_progress, mut seen) = (self.plan.stage, Instant::now(), 0);
        while last_progress.elapsed() < PATIENCE {
            sleep(PROGRESS_INTERVAL).await;
            let (so_far, seconds) = (self.ledger.lock(), self.rig.ready.elapsed().as_secs());
            let (ended, open, faults) = (so_far.ended, so_far.open.len(), so_far.faults.len());
            eprintln!(
                "{stage}: {ended} results, {open} jobs under way and {faults} faults after {seconds} s"
            );
            if ended > seen {
                (last_progress, seen) = (Instant::now(), ended);
            }
        }
    }
}

/// Does what people would: resumes paused batches, and resolves doubts so that their lines move again.
async fn operate(store: &Store, ledger: &Ledger) {
    let (mut events_read, mut notices_read, mut once_paused) = (0, 0, HashSet::new());
    loop {
        sleep(Duration::from_millis(50)).await;
        let (mut doubts, mut paused) = (Vec::new(), HashSet::new());
        {
            let so_far = ledger.lock();
            let in_doubt = so_far.events[events_read..].iter().filter(|it| it.status == Status::InDoubt);
            doubts.extend(in_doubt.map(|event| event.key.clone()));
            for notice in &so_far.notices[notices_read..] {
                if notice.kind == "vmjobs.batch.paused" {
                    paused.extend(notice.batch.clone());
                    once_paused.extend(notice.batch.clone());
                } else if notice.is_recovery() {
                    // A pause may have to be lifted again.
                    let unfinished = so_far.open.values().filter_map(|job| Some(job.batch.clone()?.id));
                    paused.extend(unfinished.filter(|id| once_paused.contains(id)));
                }
            }
            (events_read, notices_read) = (so_far.events.len(), so_far.notices.len());
        }
        let resolves = doubts.iter().map(|key| Operation::Resolve { key, succeeded: false });
        for operation in resolves.chain(paused.iter().map(|id| Operation::ResumeBatch { id })) {
            while store.operate(operation, "chaos").await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
