//! Records the samples of today's version: every phase that a driver reaches, spread over its jobs' writes.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use vmjobs_engine::Record;

use super::{
    Restorable, TASK_TIME,
    patch::Patch,
    phase::{PHASES, Phase},
    replaced,
    sample::{self, Left, Origin, Sample},
    state_of, take_over,
};
use crate::conformance::{
    Mishap, apply, job,
    mishap::{Saboteur, Watch},
};

/// A job to interrupt. It is about the VM or pool that the world's [`power`](super::World::power) is.
pub struct Story {
    before: Vec<Value>,
    job: Value,
}

impl Story {
    pub fn of(job: Value) -> Self {
        Self { before: Vec::new(), job }
    }

    /// Adds a job that only sets the scene.
    #[must_use]
    pub fn after(mut self, job: Value) -> Self {
        self.before.push(job);
        self
    }
}

/// One write of a story's undisturbed run.
struct Write {
    job: Value,
    /// The platform's state before the job.
    scene: Value,
    number: usize,
    summary: String,
    /// The journals that were saved from its sending to that of the next.
    journals: Vec<Value>,
}

/// Writes up to `most` samples of `driver`, unless today's version has them. Each story begins in the state
/// that `origin` is in, and its jobs get the fields of `subject`, such as `{"vm": "web-1"}`.
pub async fn record<W: Restorable>(
    driver: &str,
    subject: Value,
    origin: W,
    new_world: impl AsyncFn() -> W,
    stories: &[Story],
    most: usize,
) {
    if sample::path(Record::VERSION, driver).exists() {
        return eprintln!("version {} has its samples of {driver}", Record::VERSION);
    }
    let origin = Origin { platform: origin.save().await, state: state_of(&origin, &subject).await };
    let mut writes = Vec::new();
    for story in stories {
        writes.extend(rehearse(new_world().await, &origin, &subject, story).await);
    }

    let (mut samples, mut struck, mut tried) = (Vec::new(), Vec::<&Write>::new(), BTreeSet::new());
    for phase in PHASES.iter().cycle().take(PHASES.len() * writes.len()) {
        // The kinds of step that have the fewest samples come first, and among them the jobs that have.
        let mut candidates: Vec<_> = writes.iter().enumerate().collect();
        candidates.retain(|(_, write)| samples.len() < most && phase.may_follow(&write.journals));
        candidates.sort_by_key(|(_, write)| {
            let alike = struck.iter().filter(|other| other.summary == write.summary).count();
            (alike, struck.iter().filter(|other| other.job == write.job).count())
        });
        for (_, write) in candidates.into_iter().filter(|(index, _)| tried.insert((phase.name, *index))) {
            let Some(left) = interrupt(new_world().await, &origin, write, phase).await else { continue };
            let name = format!("{}: {} `{}`", job(left.job.clone()).action, phase.name, write.summary);
            let ending = take_over(new_world().await, &origin, &left, Duration::ZERO).await;
            eprintln!("{name} ends {} {:?}", ending.status, ending.error);
            samples.push(Sample { name, left, ending });
            struck.push(write);
            break;
        }
    }
    samples.sort_by(|one, other| one.name.cmp(&other.name));
    sample::write(Record::VERSION, driver, &origin, &samples);
}

/// Runs a story undisturbed, to learn its writes.
async fn rehearse(mut world: impl Restorable, origin: &Origin, subject: &Value, story: &Story) -> Vec<Write> {
    let completed = |fields: &Value| {
        let mut whole = Patch::between(&json!({}), fields).applied_to(subject);
        (whole["key"], whole["target"]) = ("interrupted".into(), "lab".into());
        whole
    };
    world.restore(&origin.platform).await;
    for earlier in &story.before {
        apply(&*world.platform(), &job(completed(earlier))).await.success();
    }
    let (fields, scene) = (completed(&story.job), world.save().await);

    let writes = Mutex::new(Vec::<Write>::new());
    let watch: Watch<'_> = &|sent, record| {
        let mut writes = writes.lock().expect("no panic while it was held");
        if let Some(last) = sent.checked_sub(1) {
            writes[last].journals.push(json!(record));
        }
        // Only the last intent that is saved before a write is sent is that write's.
        if let Some(summary) = record.step_in_flight().map(|step| step.summary) {
            writes.truncate(sent);
            let (job, scene) = (fields.clone(), scene.clone());
            writes.push(Write { job, scene, number: sent, summary, journals: Vec::new() });
        }
        false
    };
    let run = Saboteur::run_until(&world, &job(fields.clone()), None, watch).await.expect("nothing kills it");
    run.finished.success();
    let mut writes = writes.into_inner().expect("no panic while it was held");
    writes.truncate(run.writes);
    writes
}

/// Runs a job, and kills its worker in `phase` of `write`. `None` if the job passes through no such phase.
async fn interrupt(
    mut world: impl Restorable,
    origin: &Origin,
    write: &Write,
    phase: &Phase,
) -> Option<Left> {
    world.restore(&write.scene).await;
    world.slow_down(TASK_TIME);
    let last = Mutex::new(None);
    let watch: Watch<'_> = &|sent, record| {
        let journal = json!(record);
        let is_reached = sent == write.number + 1 && (phase.shows_in)(&journal);
        *last.lock().expect("no panic while it was held") = is_reached.then_some(journal);
        is_reached || sent > write.number + 1
    };
    let plan = phase.mishap.map(|mishap| (mishap, write.number));
    let ended = Saboteur::run_until(&world, &job(write.job.clone()), plan, watch).await.is_some();
    let journal = last.into_inner().expect("no panic while it was held").filter(|_| !ended)?;

    let (at, platform) = (Timestamp::now(), world.save().await);
    let tasks_ended = world.save_end_of_tasks().await.map(|ended| Patch::between(&platform, &ended));
    Some(Left {
        at,
        job: write.job.clone(),
        cancelled: phase.mishap == Some(Mishap::Cancel),
        journal: replaced(&journal, world.aliases().await.into_iter().map(|(stored, here)| (here, stored))),
        platform: Patch::between(&origin.platform, &platform),
        tasks_ended,
    })
}
