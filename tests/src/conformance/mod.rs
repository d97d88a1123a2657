//! One harness for every driver: it breaks each step of a job in each way, and checks the promises.

mod mishap;
pub mod upgrade;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Next, Platform, Policy, Subject, Tenancy};
use vmjobs_schemas::{Job, Key, Outcome, Power, Status};

pub use self::mishap::Mishap;
use self::mishap::Saboteur;
use crate::wait::within;

/// Short enough to wait out. The harness holds the clock while a request is late.
pub const POLICY: Policy =
    Policy { settle: Duration::from_millis(100), max_attempts: 4, task_timeout: Duration::from_secs(60) };

/// A platform, freshly arranged for one run of one job.
#[async_trait]
pub trait World: Send + Sync {
    /// A new driver for it, as a new worker would make.
    fn platform(&self) -> Arc<dyn Platform>;

    /// What has happened since it was arranged, by the platform's own account and in order. Entries
    /// are compared between worlds, so they hold nothing random.
    async fn effects(&self) -> Vec<String>;

    /// The power state of the job's VM, by the platform's own account. `None` if there is no VM.
    async fn power(&self) -> Option<Power>;
}

/// How a job ended.
#[derive(Clone, Debug)]
pub struct Finished {
    pub status: Status,
    pub outcome: Outcome,
    pub attempts: u32,
}

impl Finished {
    /// The outcome of a job that must have succeeded.
    #[track_caller]
    pub fn success(self) -> Outcome {
        assert_eq!(self.status, Status::Succeeded, "{:?}", self.outcome.error);
        self.outcome
    }

    /// The error of a job that must have failed.
    #[track_caller]
    pub fn failure(self) -> vmjobs_schemas::Failure {
        assert_eq!(self.status, Status::Failed, "{:?}", self.outcome);
        self.outcome.error.expect("a failed job has an error")
    }
}

/// A job from JSON, with `key` and `target` filled in where they are left out.
#[track_caller]
pub fn job(mut fields: Value) -> Job {
    let map = fields.as_object_mut().expect("a job is a map");
    map.entry("key").or_insert(Key::random().as_str().into());
    map.entry("target").or_insert("lab".into());
    Job::from_value(fields).unwrap_or_else(|problem| panic!("the test's job is invalid: {problem}"))
}

/// The jobs of a file, with a key made up for each that has none.
pub fn jobs_in(file: &[u8]) -> Vec<Job> {
    let complete =
        |job: &mut serde_json::Map<_, _>| _ = job.entry("key").or_insert(Key::random().as_str().into());
    vmjobs_schemas::read_file_with(file, complete).expect("the file is valid")
}

/// Runs a job to its end, retrying at once. The label `customer` gives a VM its owner, and `suspended` suspends it.
pub async fn apply(platform: &dyn Platform, job: &Job) -> Finished {
    resume(platform, job, &MemoryJournal::default()).await
}

/// The same, from where `journal` has it.
pub async fn resume(platform: &dyn Platform, job: &Job, journal: &MemoryJournal) -> Finished {
    let tenancy = Tenancy { owner_label: Some("customer".into()), suspend_labels: vec!["suspended".into()] };
    let rules = vmjobs_engine::Rules { tenancy: &tenancy, ..Default::default() };
    let job = &rules.prepared(job.clone());
    let running = async {
        loop {
            let next =
                vmjobs_engine::run_under(rules, platform, job, journal.record(), journal, POLICY).await;
            if let Some(finished) = finished(next).await {
                return finished;
            }
        }
    };
    within("the job to end", running).await
}

async fn finished(next: Next) -> Option<Finished> {
    match next {
        Next::Finish { status, outcome, attempts, .. } => {
            return Some(Finished { status, outcome: *outcome, attempts });
        }
        Next::Retry { throttle, .. } => {
            tokio::time::sleep(throttle.unwrap_or(Duration::from_millis(10))).await
        }
        Next::Wait { delay, .. } => tokio::time::sleep(delay.min(Duration::from_millis(50))).await,
        _ => tokio::time::sleep(Duration::from_millis(10)).await,
    }
    None
}

/// Runs `job` once undisturbed, and then, in a new world each time, once for each of the
/// [mishaps](Mishap::at) at every write. No run may end `in_doubt`.
pub async fn check<W: World>(job: &Job, arrange: impl AsyncFn() -> W) {
    check_with_doubt(job, &[], arrange).await;
}

/// Like [`check`], where the steps whose summary starts with one of `traceless` leave nothing to
/// probe. Losing their answer may end the job `in_doubt`, and still must not repeat them.
pub async fn check_with_doubt<W: World>(job: &Job, traceless: &[&str], arrange: impl AsyncFn() -> W) {
    let world = arrange().await;
    let power_before = world.power().await;
    let undisturbed = Saboteur::run(&world, job, None).await;
    let outcome = undisturbed.finished.success();
    let baseline =
        Baseline { effects: world.effects().await, power_before, power: world.power().await, outcome };
    assert!(
        undisturbed.writes > 0 && !baseline.effects.is_empty(),
        "the job does nothing, so it tests nothing"
    );
    assert_state_is_current(&world, job, &baseline.outcome, "the undisturbed run").await;
    drop(world);

    for write in 0..undisturbed.writes {
        for mishap in Mishap::at(write) {
            let world = arrange().await;
            let run = Saboteur::run(&world, job, Some((mishap, write))).await;
            let Some(step) = run.struck else {
                panic!("{mishap:?} at write {write} of {} never fired", job.action)
            };
            let case = format!("{mishap:?} at `{step}` (write {write} of {})", job.action);
            let may_doubt =
                mishap.loses_the_answer() && traceless.iter().any(|start| step.starts_with(start));
            baseline.judge(&world, &run.finished, mishap, may_doubt, &step, &case).await;
            assert_state_is_current(&world, job, &run.finished.outcome, &case).await;
        }
    }
}

/// For a job that fails by itself and has `on_failure`: no crash or lost answer changes how that goes.
pub async fn check_taking_back<W: World>(job: &Job, arrange: impl AsyncFn() -> W) {
    let ending = async |mishap| {
        let world = arrange().await;
        let run = Saboteur::run(&world, job, mishap).await;
        let Finished { status, outcome, .. } = run.finished;
        assert!(status == Status::Failed && outcome.reverted, "{mishap:?}: {outcome:?}");
        let account = (outcome.error.map(|error| error.code), outcome.changes, outcome.health);
        (run.writes, (account, world.effects().await, world.power().await))
    };
    let (writes, undisturbed) = ending(None).await;
    for write in 0..writes {
        for mishap in Mishap::at(write).filter(|it| !matches!(it, Mishap::Refusal | Mishap::Cancel)) {
            assert_eq!(ending(Some((mishap, write))).await.1, undisturbed, "{mishap:?} at write {write}");
        }
    }
}

/// What the job does when nothing goes wrong.
struct Baseline {
    effects: Vec<String>,
    power_before: Option<Power>,
    power: Option<Power>,
    outcome: Outcome,
}

impl Baseline {
    async fn judge(
        &self,
        world: &impl World,
        run: &Finished,
        mishap: Mishap,
        may_doubt: bool,
        step: &str,
        case: &str,
    ) {
        let (effects, power) = (world.effects().await, world.power().await);
        let count =
            |effects: &[String], effect: &String| effects.iter().filter(|other| *other == effect).count();
        let start_was_struck =
            run.status != Status::Succeeded && mishap != Mishap::Cancel && step == "start again";
        // Putting the old values back writes the same fields once more, and a job that has stopped a VM for
        // good starts it again if it then fails.
        let reverts = start_was_struck && mishap == Mishap::Refusal;
        let restores =
            run.status != Status::Succeeded && self.power != self.power_before && power == self.power_before;
        let clears_up = run.outcome.steps.iter().any(|step| step.starts_with("undo "));
        for effect in effects.iter().filter(|_| !reverts) {
            let repeated = count(&effects, effect)
                > count(&self.effects, effect).max(usize::from(restores || clears_up));
            assert!(!repeated, "{case}: `{effect}` came too often: {effects:?}, not {:?}", self.effects);
        }
        match (run.status, mishap) {
            (Status::Failed, Mishap::Refusal) | (Status::Cancelled, Mishap::Cancel) => {}
            (Status::InDoubt, _) if may_doubt => {}
            (Status::Succeeded, _) if mishap != Mishap::Refusal => {
                assert_eq!(effects, self.effects, "{case}: the effects differ");
                assert_eq!(power, self.power, "{case}: the power state differs");
                let paths = |outcome: &Outcome| {
                    outcome
                        .changes
                        .iter()
                        .map(|change| change.path.clone())
                        .collect::<std::collections::BTreeSet<_>>()
                };
                assert!(run.outcome.changed, "{case}: the result denies the change");
                // A snapshot that is named by the time has another path in each run.
                assert_eq!(
                    paths(&run.outcome).len(),
                    paths(&self.outcome).len(),
                    "{case}: {:?}",
                    run.outcome.changes
                );
            }
            (status, _) => panic!("{case}: the job ended {status}: {:?}", run.outcome.error),
        }
        let should_run = self.power_before == Some(Power::Running) && self.power == Some(Power::Running);
        if should_run && (!start_was_struck || run.outcome.reverted) {
            assert_eq!(power, Some(Power::Running), "{case}: the VM was left stopped");
        }
    }
}

/// The result says what a later `read` does, and its state, sent back as a spec, plans nothing.
async fn assert_state_is_current(world: &impl World, ran: &Job, outcome: &Outcome, case: &str) {
    let platform = world.platform();
    let subject = if platform.support().subject == Subject::Pool { "pool" } else { "vm" };
    let Some(state) = &outcome.state else {
        if world.power().await.is_some() {
            assert!(!outcome.changed, "{case}: the result leaves out a VM that exists");
        } else {
            let power = outcome.resource.as_ref().and_then(|resource| resource.power);
            assert_eq!(power, None, "{case}: the result gives a power state to a VM that is gone");
        }
        return;
    };
    let resource = outcome.resource.as_ref().expect("a state comes with a resource");
    assert_eq!(resource.power, world.power().await, "{case}: the result has the wrong power state");
    // By id where the job may have renamed the VM.
    let renamed = outcome.changes.iter().any(|change| change.path.ends_with(".name"));
    let name = if renamed && subject == "vm" { resource.id.as_str() } else { ran.subject() };
    let read = apply(&*platform, &job(json!({subject: name, "action": "read"}))).await.success();
    assert_eq!(read.state.as_ref(), Some(state), "{case}: the result's state is not what the platform holds");
    let again = job(json!({subject: name, "action": "update", "spec": state, "dry_run": true}));
    let steps = apply(&*platform, &again).await.success().steps;
    assert!(steps.is_empty(), "{case}: the result's state plans {steps:?}");
}
