//! The log of what really happened to VMs, from which a judge finds repeats, order and overlap.

use std::{
    sync::{Arc, Mutex},
    time::{Instant, SystemTime},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lock;

/// One thing that happened, or is happening, to a VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// Its place in the log, from 1, in order of starting.
    pub sequence: u64,
    /// The platform's own id for the VM.
    pub vm_id: String,
    /// The VM's name at the time.
    pub vm_name: String,
    /// What happened, such as `reboot`.
    pub kind: String,
    /// The particulars. Never holds a secret.
    pub detail: Value,
    /// Microseconds since the Unix epoch. No two moments in one log are equal, and none goes back.
    pub started_us: u64,
    /// When it ended; `None` while its task runs.
    pub ended_us: Option<u64>,
    /// Why its task failed, in which case the effect did not come about.
    pub error: Option<String>,
}

impl Effect {
    /// Whether `vm` is this VM's id or its name.
    pub fn is_on(&self, vm: &str) -> bool {
        self.vm_id == vm || self.vm_name == vm
    }
}

/// The most effects that were under way at one moment.
pub fn peak_concurrency<'a>(effects: impl IntoIterator<Item = &'a Effect>) -> usize {
    let edges = |effect: &Effect| [(effect.started_us, 1), (effect.ended_us.unwrap_or(u64::MAX), -1)];
    let mut edges: Vec<(u64, isize)> = effects.into_iter().flat_map(edges).collect();
    edges.sort_unstable();
    let levels = edges.iter().scan(0_usize, |level, (_, step)| {
        *level = level.saturating_add_signed(*step);
        Some(*level)
    });
    levels.max().unwrap_or(0)
}

/// A simulator's effects. Clones share the log.
#[derive(Clone, Default)]
pub struct EffectLog(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    entries: Vec<Effect>,
    cleared: u64,
    clock: Clock,
}

impl Log {
    fn entry(&mut self, sequence: u64) -> Option<&mut Effect> {
        let index = sequence.checked_sub(self.cleared + 1)?;
        self.entries.get_mut(index as usize)
    }
}

impl EffectLog {
    /// Logs something that is over at once.
    pub fn record(&self, vm_id: impl ToString, vm_name: &str, kind: &str, detail: Value) {
        self.open(vm_id, vm_name, kind, detail).end();
    }

    /// Logs something that lasts until the returned entry is ended, failed or dropped.
    pub fn open(&self, vm_id: impl ToString, vm_name: &str, kind: &str, detail: Value) -> OpenEffect {
        let mut log = lock(&self.0);
        let sequence = log.cleared + log.entries.len() as u64 + 1;
        let started_us = log.clock.tick();
        log.entries.push(Effect {
            sequence,
            vm_id: vm_id.to_string(),
            vm_name: vm_name.to_owned(),
            kind: kind.to_owned(),
            detail,
            started_us,
            ended_us: None,
            error: None,
        });
        OpenEffect { log: self.clone(), sequence, error: None }
    }

    /// Everything that happened or is under way, in order of starting. Failed tasks are left out.
    pub fn all(&self) -> Vec<Effect> {
        self.matching(|effect| effect.error.is_none())
    }

    /// Like [`all`](Self::all), with the failed tasks too.
    pub fn attempts(&self) -> Vec<Effect> {
        self.matching(|_| true)
    }

    /// Like [`all`](Self::all), for the VM with this id or name.
    pub fn on(&self, vm: &str) -> Vec<Effect> {
        self.matching(|effect| effect.error.is_none() && effect.is_on(vm))
    }

    /// The kinds of the effects on the VM with this id or name, in order.
    pub fn kinds(&self, vm: &str) -> Vec<String> {
        self.on(vm).into_iter().map(|effect| effect.kind).collect()
    }

    /// How often `kind` happened to the VM with this id or name.
    pub fn count(&self, vm: &str, kind: &str) -> usize {
        self.on(vm).iter().filter(|effect| effect.kind == kind).count()
    }

    /// Forgets everything so far. Sequence numbers go on counting.
    pub fn clear(&self) {
        let mut log = lock(&self.0);
        log.cleared += log.entries.len() as u64;
        log.entries.clear();
    }

    pub(crate) fn matching(&self, keep: impl Fn(&Effect) -> bool) -> Vec<Effect> {
        lock(&self.0).entries.iter().filter(|effect| keep(effect)).cloned().collect()
    }
}

/// The entry of a running task. Dropping it ends it.
#[must_use = "dropping an open effect ends it"]
pub struct OpenEffect {
    log: EffectLog,
    sequence: u64,
    error: Option<String>,
}

impl OpenEffect {
    /// The task succeeded.
    pub fn end(self) {}

    /// The task failed, and the effect did not come about.
    pub fn fail(mut self, error: impl Into<String>) {
        self.error = Some(error.into());
    }
}

impl Drop for OpenEffect {
    fn drop(&mut self) {
        let mut log = lock(&self.log.0);
        let now = log.clock.tick();
        if let Some(effect) = log.entry(self.sequence) {
            effect.ended_us = Some(now);
            effect.error = self.error.take();
        }
    }
}

/// Wall time that only moves forward, so that a clock step cannot look like an overlap.
struct Clock {
    origin: Instant,
    origin_us: u64,
    last_us: u64,
}

impl Default for Clock {
    fn default() -> Self {
        let origin_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { origin: Instant::now(), origin_us, last_us: 0 }
    }
}

impl Clock {
    fn tick(&mut self) -> u64 {
        let now_us = self.origin_us + self.origin.elapsed().as_micros() as u64;
        self.last_us = now_us.max(self.last_us + 1);
        self.last_us
    }
}
