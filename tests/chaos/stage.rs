//! One stage: jobs flow and faults strike until there have been enough of both, and then all comes to rest.

use std::{
    cell::Cell,
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::{sync::mpsc, time::sleep};
use vmjobs_schemas::Status;
use vmjobs_worker::store::{Operation, Store};

use crate::worker_view::WorkerView;
use crate::{
    client::{self, News, Producer},
    faults::{Saboteur, Struck},
    history::{Heard, History, Submitted},
    judge::judge,
    plan::{Kind, Plan, Stage},
    recovery,
    report::Report,
    rig::{AUDIT_INTERVAL, MAX_CONCURRENT, Rig},
    workload::{BURST, Workload},
};

/// The most jobs without a result. Enough to keep every slot busy, and lines long.
const BACKLOG: usize = 8 * BURST;
/// With no new result for this long, the jobs that have none are taken to be lost. It is more than a
/// server is given to start.
const PATIENCE: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// What has happened so far.
#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

#[derive(Default)]
pub struct Entries {
    pub jobs: Vec<Submitted>,
    events: Vec<Heard>,
    ended: HashSet<String>,
    faults: Vec<Struck>,
}

impl Ledger {
    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().expect("no panic while it was held")
    }

    async fn until(&self, condition: impl Fn(&Entries) -> bool) {
        while !condition(&self.lock()) {
            sleep(LOOK_INTERVAL).await;
        }
    }
}

pub async fn run(plan: Plan, lease: Duration, evidence: &Path) -> anyhow::Result<Report> {
    let rig = Rig::start(plan.stage, lease).await?;
    client::widen_results(&rig.brokers, &rig.namespace).await?;
    let (ledger, store) = (Ledger::default(), rig.site.store());

    let (pager, pages) = mpsc::unbounded_channel();
    let hear = |news| {
        if let News::Job(event) = &news {
            let mut entries = ledger.lock();
            entries.ended.extend(event.status.is_final().then(|| event.key.clone()));
            entries.events.push(event.clone());
        }
        pager.send(news).expect("the operator outlives the subscriber");
    };
    let work = async {
        let mut dice = Rng::with_seed(plan.seed);
        let lanes = plan.lanes.iter().map(|lane| sabotage(lane, &plan, dice.fork(), &rig, &ledger));
        let all_struck = Cell::new(false);
        let strike = async {
            join_all(lanes).await;
            all_struck.set(true);
        };
        tokio::join!(produce(&plan, &all_struck, &rig, &ledger), strike);
        ledger.until(|so_far| so_far.jobs.iter().rev().all(|job| so_far.ended.contains(&job.key))).await;
        // A late effect or a second result would come by the time that the last copies are audited.
        sleep(AUDIT_INTERVAL + Duration::from_secs(1)).await;
    };
    let stalled = tokio::select! {
        () = work => false,
        () = watch(plan.stage, &ledger) => true,
        () = client::listen(&rig.brokers, &rig.namespace, hear) => unreachable!("it listens for ever"),
        () = operate(&store, pages) => unreachable!("it waits for ever"),
    };
    let took = rig.ready.elapsed();
    rig.workers.lock().await.iter_mut().for_each(|worker| worker.assert_alive());

    let Entries { jobs, events, faults, .. } = std::mem::take(&mut *ledger.lock());
    let (effects, flushed) = (rig.sim.controls.effects.all(), plan.stage == Stage::Flush);
    let history = History { max_concurrent: MAX_CONCURRENT, flushed, jobs, effects, events };
    let verdict = judge(&history);
    let mut report = Report::new(plan.stage, lease, took, &history, &faults, verdict);
    if stalled || !report.verdict.violations.is_empty() {
        let folder = evidence.join(format!("vmjobs-chaos-{}", rig.namespace));
        report.evidence = Some(keep(folder, &rig, &store, &history, &faults, &report).await?);
    }
    anyhow::ensure!(!stalled || !report.verdict.violations.is_empty(), "the stage stalled:\n{report}");
    // A flush takes the timelines with it.
    if !flushed && !stalled {
        report.resumptions = recovery::measure(&store, &history.events, &faults, lease).await?;
    }
    Ok(report)
}

/// Goes on until every fault has struck, so that none strikes an idle system.
async fn produce(plan: &Plan, all_struck: &Cell<bool>, rig: &Rig, ledger: &Ledger) {
    let (mut workload, mut producer) =
        (Workload::new(plan.seed), Producer::new(&rig.brokers, &rig.namespace));
    while !all_struck.get() || progress(plan, rig, ledger.lock().jobs.len()) < 1.0 {
        let burst = workload.burst(Timestamp::now());
        producer.submit(&burst).await;
        ledger.lock().jobs.extend(burst);
        ledger.until(|so_far| so_far.jobs.len() + BURST <= so_far.ended.len() + BACKLOG).await;
    }
}

/// Spreads a lane's faults over the stage, and lets some jobs end between each two.
async fn sabotage(lane: &[Kind], plan: &Plan, mut dice: Rng, rig: &Rig, ledger: &Ledger) {
    let mut saboteur = Saboteur::new(rig, ledger, dice.fork());
    for (number, kind) in lane.iter().enumerate() {
        let (due, before) = ((number as f64 + dice.f64()) / lane.len() as f64, ledger.lock().ended.len());
        let is_due = |ended| ended > before && progress(plan, rig, ended) >= due;
        ledger.until(|so_far| is_due(so_far.ended.len()) && !so_far.jobs.is_empty()).await;
        if plan.time_limit.is_some_and(|limit| rig.ready.elapsed() > limit) {
            return;
        }
        let struck = saboteur.strike(*kind).await;
        ledger.lock().faults.push(struck);
    }
}

/// From 0 to 1, by the jobs or by the time limit, whichever is further on.
fn progress(plan: &Plan, rig: &Rig, jobs: usize) -> f64 {
    let by_time = plan.time_limit.map_or(0.0, |limit| rig.ready.elapsed().div_duration_f64(limit));
    by_time.max(jobs as f64 / plan.jobs.max(1) as f64)
}

/// Does what people would: resumes paused batches, and resolves doubts so that their lines move again.
async fn operate(store: &Store, mut pages: mpsc::UnboundedReceiver<News>) {
    while let Some(news) = pages.recv().await {
        let operation = match &news {
            News::BatchPaused(id) => Operation::ResumeBatch { id },
            News::Job(event) if event.status == Status::InDoubt => {
                Operation::Resolve { key: &event.key, succeeded: false }
            }
            News::Job(_) => continue,
        };
        while store.operate(operation, "chaos").await.is_err() {
            sleep(Duration::from_millis(250)).await;
        }
    }
}

/// Reports progress, and returns when there has been none for too long.
async fn watch(stage: Stage, ledger: &Ledger) {
    let (began, mut last_progress, mut seen) = (Instant::now(), Instant::now(), 0);
    while last_progress.elapsed() < PATIENCE {
        sleep(PROGRESS_INTERVAL).await;
        let so_far = ledger.lock();
        let (ended, faults) = (so_far.ended.len(), so_far.faults.len());
        eprintln!("{stage}: {ended} results and {faults} faults after {} s", began.elapsed().as_secs());
        if ended > seen {
            (last_progress, seen) = (Instant::now(), ended);
        }
    }
}

async fn keep(
    folder: PathBuf,
    rig: &Rig,
    store: &Store,
    history: &History,
    faults: &[Struck],
    report: &Report,
) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(&folder)?;
    let mut accused = Vec::new();
    for key in report.verdict.violations.iter().filter_map(|violation| violation.key.as_ref()).take(500) {
        accused.extend(store.job(key).await.ok().flatten().map(|(view, _)| view));
    }
    fs::write(folder.join("timelines.json"), serde_json::to_vec_pretty(&accused)?)?;
    fs::write(folder.join("faults.json"), serde_json::to_vec_pretty(faults)?)?;
    fs::write(folder.join("history.json"), serde_json::to_vec(history)?)?;
    for file in fs::read_dir(rig.site.folder())? {
        let file = file?;
        fs::copy(file.path(), folder.join(file.file_name()))?;
    }
    Ok(folder)
}
