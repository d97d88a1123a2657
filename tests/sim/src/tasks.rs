//! When and how platform tasks end: by a timer, or by a test's hand.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{oneshot, watch};

use crate::lock;

/// The pace of a simulator's tasks. Clones share it.
#[derive(Clone, Default)]
pub struct Tasks(Arc<Mutex<Pace>>);

#[derive(Default)]
struct Pace {
    duration: Duration,
    holds: Vec<Hold>,
}

impl Pace {
    fn take_hold(&mut self, fits: impl Fn(Option<&str>) -> bool) -> Option<oneshot::Receiver<String>> {
        let hold = self.holds.extract_if(.., |hold| fits(hold.kind.as_deref())).next()?;
        hold.started.send_replace(true);
        Some(hold.verdict)
    }
}

struct Hold {
    kind: Option<String>,
    started: watch::Sender<bool>,
    verdict: oneshot::Receiver<String>,
}

impl Tasks {
    /// Sets how long tasks take from now on, unless held. Zero is allowed.
    pub fn set_duration(&self, duration: Duration) {
        lock(&self.0).duration = duration;
    }

    /// Keeps the next task running until the test ends it.
    pub fn hold_next(&self) -> HeldTask {
        self.hold(None)
    }

    /// Like [`hold_next`](Self::hold_next), for the next task of this kind.
    pub fn hold_next_of(&self, kind: &str) -> HeldTask {
        self.hold(Some(kind.to_owned()))
    }

    /// For platforms: says that a task of this kind starts now. It lasts until [`Turn::wait`] returns.
    pub fn begin(&self, kind: &str) -> Turn {
        let mut pace = lock(&self.0);
        let verdict = pace.take_hold(|wanted| wanted.is_none_or(|wanted| wanted == kind));
        Turn { duration: if verdict.is_some() { Duration::ZERO } else { pace.duration }, verdict }
    }

    /// For platforms: a moment within a task that takes no time, unless a test holds it by this name.
    pub fn checkpoint(&self, name: &str) -> Turn {
        Turn { duration: Duration::ZERO, verdict: lock(&self.0).take_hold(|wanted| wanted == Some(name)) }
    }

    fn hold(&self, kind: Option<String>) -> HeldTask {
        let (failure, verdict) = oneshot::channel();
        let started = watch::Sender::new(false);
        let held = HeldTask { started: started.subscribe(), failure };
        lock(&self.0).holds.push(Hold { kind, started, verdict });
        held
    }
}

/// The running time of one task.
#[must_use = "the task should last until `wait` returns"]
pub struct Turn {
    duration: Duration,
    verdict: Option<oneshot::Receiver<String>>,
}

impl Turn {
    /// Whether the task takes no time, so that the platform may finish it before it replies.
    pub fn is_instant(&self) -> bool {
        self.verdict.is_none() && self.duration.is_zero()
    }

    /// Waits until the task should end. An error is the message that a test wants it to fail with.
    pub async fn wait(self) -> Result<(), String> {
        if !self.duration.is_zero() {
            tokio::time::sleep(self.duration).await;
        }
        match self.verdict {
            Some(verdict) => verdict.await.map_or(Ok(()), Err),
            None => Ok(()),
        }
    }
}

/// A task that runs until told to end. The verdict may be given before the task starts.
/// Dropping this finishes the task.
#[must_use = "dropping a held task finishes it"]
pub struct HeldTask {
    started: watch::Receiver<bool>,
    failure: oneshot::Sender<String>,
}

impl HeldTask {
    /// Waits until a task has started and is being held.
    pub async fn started(&self) {
        let _ = self.started.clone().wait_for(|started| *started).await;
    }

    /// Whether a task has started.
    pub fn has_started(&self) -> bool {
        *self.started.borrow()
    }

    /// Lets the task run to its natural end.
    pub fn finish(self) {}

    /// Makes the task fail with this message and have no effect.
    pub fn fail(self, message: impl Into<String>) {
        // A task that was aborted meanwhile needs no verdict.
        let _ = self.failure.send(message.into());
    }
}
