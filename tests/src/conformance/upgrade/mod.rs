//! Jobs that a worker of an earlier release left half done must end today as they did then.
//!
//! `tests/upgrade/v<N>/interrupted/<driver>.jsonl` holds what killed workers of version N left: the job, its
//! journal and the platform's state, and how that version itself went on to finish it. [`check`] restores
//! each and resumes it with today's engine. [`record`] makes the file for today's version.

mod patch;
mod phase;
mod record;
mod sample;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use vmjobs_engine::{Journal, MemoryJournal, Order, Record};
use vmjobs_schemas::Status;

pub use self::record::{Story, record};
use self::{
    patch::Patch,
    sample::{Ending, Left, Origin},
};
use super::{World, apply, job, resume};

/// How long a task takes where a worker is to meet it under way. No ending depends on it.
const TASK_TIME: Duration = Duration::from_millis(200);

/// A platform whose state can be kept in a sample. Samples hold its [`World::effects`] too, so the wording
/// of those has to stay.
#[async_trait(?Send)]
pub trait Restorable: World {
    /// Its state, with every id, digest and task that a journal may name.
    async fn save(&self) -> Value;

    /// Takes on a saved state, in which tasks that were under way stay so. Nothing is logged as an effect.
    async fn restore(&mut self, saved: &Value);

    /// Makes tasks take this long from now on.
    fn slow_down(&self, task_time: Duration);

    /// If tasks are under way, gives what [`end_tasks`](Self::end_tasks) will need to end them after a restore.
    async fn save_end_of_tasks(&self) -> Option<Value>;

    /// Ends the tasks that were restored under way.
    async fn end_tasks(&mut self, saved: &Value) {
        self.restore(saved).await;
    }

    /// What a restore cannot keep: each text as a sample's journal has it, and as it is here.
    async fn aliases(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// Resumes every sample of `driver`, each in a new world, and reports all that end otherwise than they did.
pub async fn check<W: Restorable>(driver: &str, new_world: impl AsyncFn() -> W) {
    let mut faults = Vec::new();
    for version in 1..=Record::VERSION {
        // A version's samples are recorded when it is released.
        if version > 1 && version == Record::VERSION && !sample::path(version, driver).exists() {
            continue;
        }
        let (origin, samples) = sample::read(version, driver);
        for sample in samples {
            // The next worker may come before the platform's tasks have ended, or after.
            let delays =
                [Duration::ZERO].into_iter().chain(sample.left.tasks_ended.as_ref().map(|_| TASK_TIME));
            for tasks_left in delays {
                let case = format!("v{version}, {} (tasks end in {tasks_left:?})", sample.name);
                eprintln!("resuming {case}");
                let today = take_over(new_world().await, &origin, &sample.left, tasks_left).await;
                let found = differences(&origin, &sample.left, &sample.ending, &today);
                faults.extend(found.into_iter().map(|difference| format!("{case}: {difference}")));
            }
        }
    }
    assert!(faults.is_empty(), "jobs ended otherwise than they used to:\n{}", faults.join("\n"));
}

/// Does as the next worker would, while the platform's tasks run for another `tasks_left`.
async fn take_over(mut world: impl Restorable, origin: &Origin, left: &Left, tasks_left: Duration) -> Ending {
    let state = left.platform.applied_to(&origin.platform);
    world.restore(&state).await;
    let mut tasks_ended = left.tasks_ended.as_ref().map(|patch| patch.applied_to(&state));
    if let Some(ended) = tasks_ended.take_if(|_| tasks_left.is_zero()) {
        world.end_tasks(&ended).await;
    }

    let stored = replaced(&left.fresh_journal(), world.aliases().await);
    let record = Record::from_json(&stored.to_string()).expect("the journal is read");
    let journal = MemoryJournal::default();
    journal.save(&record).await.expect("nothing interrupts a journal in memory");
    if left.cancelled {
        journal.give(Order::Cancel);
    }
    let (platform, job) = (world.platform(), job(left.job.clone()));
    let ending_tasks = async {
        if let Some(ended) = tasks_ended {
            tokio::time::sleep(tasks_left).await;
            world.end_tasks(&ended).await;
        }
    };
    let (finished, ()) = tokio::join!(resume(&*platform, &job, &journal), ending_tasks);

    Ending {
        status: finished.status,
        code: finished.outcome.error.as_ref().map(|failure| failure.code),
        error: finished.outcome.error,
        effects: world.effects().await,
        power: world.power().await,
        state: Patch::between(&origin.state, &state_of(&world, &left.job).await),
    }
}

/// What a `read` of the job's VM or pool gives. Null if there is none.
async fn state_of(world: &impl World, fields: &Value) -> Value {
    let subject = if fields.get("pool").is_some() { "pool" } else { "vm" };
    let read = job(json!({subject: fields[subject], "action": "read"}));
    apply(&*world.platform(), &read).await.outcome.state.unwrap_or_default()
}

fn replaced(value: &Value, texts: impl IntoIterator<Item = (String, String)>) -> Value {
    let text = texts.into_iter().fold(value.to_string(), |text, (old, new)| text.replace(&old, &new));
    serde_json::from_str(&text).expect("aliases leave the JSON valid")
}

fn differences(origin: &Origin, left: &Left, then: &Ending, today: &Ending) -> Vec<String> {
    let mut found = Vec::new();
    // A cancel that finds nothing left to call off no longer counts. The effects below show that this was so.
    let was_too_late = (then.status, today.status) == (Status::Cancelled, Status::Succeeded);
    if (today.status, today.code) != (then.status, then.code) && !was_too_late {
        found.push(format!(
            "it ended {} with {:?}, not {} with {:?}",
            today.status, today.error, then.status, then.code
        ));
    }
    if today.power != then.power {
        found.push(format!("the power is {:?}, not {:?}", today.power, then.power));
    }
    let exceeds = |these: &[String], those: &[String]| {
        let count =
            |effects: &[String], effect: &String| effects.iter().filter(|other| *other == effect).count();
        these.iter().any(|effect| count(these, effect) > count(those, effect))
    };
    // A spec may be reached with fewer calls. A reboot or a snapshot shows in nothing but its effects.
    let needs_every_effect = then.status == Status::Succeeded && left.job.get("spec").is_none();
    if exceeds(&today.effects, &then.effects)
        || (needs_every_effect && exceeds(&then.effects, &today.effects))
    {
        found.push(format!("the effects are {:?}, not {:?}", today.effects, then.effects));
    }
    // A later release may show more fields, but not one that the job had removed.
    let (state, wanted) = (today.state.applied_to(&origin.state), then.state.applied_to(&origin.state));
    let unlike = Patch::between(&state, &wanted);
    let kept = then.state.remove.iter().filter(|path| {
        state.pointer(path).zip(origin.state.pointer(path)).is_some_and(|(now, old)| has_any_of(now, old))
    });
    for path in unlike.set.keys().chain(kept) {
        let [found_there, wanted] = [&state, &wanted].map(|it| it.pointer(path).unwrap_or(&Value::Null));
        found.push(format!("the state has {found_there} at `{path}`, not {wanted}"));
    }
    found
}

/// Whether `now` has a field that `old` had.
fn has_any_of(now: &Value, old: &Value) -> bool {
    match old.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().any(|(name, old)| has_any_of(&now[name], old)),
        None => !now.is_null(),
    }
}
