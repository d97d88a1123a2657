//! An endless, seeded supply of jobs.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    fleet,
    history::{Batch, Machine, Submitted, Work},
};

pub const TARGET: &str = "lab";
pub const BURST: usize = 40;

pub struct Workload {
    dice: Rng,
    made: usize,
    /// The VMs whose latest job in line leaves them deleted.
    deleted: HashSet<u32>,
    resizes: HashMap<u32, u32>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self { dice: Rng::with_seed(seed), made: 0, deleted: HashSet::new(), resizes: HashMap::new() }
    }

    /// Jobs on different VMs, which depend only on earlier bursts. So it does not matter in what order
    /// they reach the broker, as long as each burst is confirmed before the next is sent.
    pub fn burst(&mut self, now: Timestamp) -> Vec<Submitted> {
        let earlier = self.made;
        self.made += BURST;
        let mut vms: Vec<_> = fleet::ALL.collect();
        self.dice.shuffle(&mut vms[fleet::BUSY.len()..]);
        let batch = (earlier.is_multiple_of(3 * BURST)).then(|| Batch {
            id: format!("batch-{earlier}"),
            max_parallel: self.dice.usize(2..=4),
            max_failures: 1,
            canary: self.dice.usize(..=2),
        });
        let job = |(place, vm): (usize, u32)| {
            let later = now + Duration::from_millis(self.dice.u64(..6000));
            let (key, work) = (key(earlier + place), Work::Reset);
            let plain = Submitted {
                key,
                vm,
                by_id: false,
                work,
                bulk: false,
                not_before: None,
                after: None,
                batch: None,
            };
            if fleet::SHORT_LIVED.contains(&vm) {
                let (work, waits) = self.work_on_short_lived(vm);
                return Submitted { work, not_before: waits.then_some(later), ..plain };
            }
            let (work, dice) = (self.work_on_lasting(vm), &mut self.dice);
            let batch = batch.clone().filter(|_| place >= BURST - 10);
            Submitted {
                by_id: dice.u8(..100) < 5,
                work,
                bulk: batch.is_some() && dice.bool(),
                not_before: (dice.u8(..100) < 4).then_some(later),
                after: (earlier > 0 && dice.u8(..100) < 8)
                    .then(|| self::key(dice.usize(earlier.saturating_sub(2 * BURST)..earlier))),
                batch,
                ..plain
            }
        };
        vms.into_iter().take(BURST).enumerate().map(job).collect()
    }

    fn work_on_lasting(&mut self, vm: u32) -> Work {
        match self.dice.u8(..100) {
            0..12 if fleet::LENDERS.contains(&vm) => Work::Delete,
            0..50 => Work::Reset,
            50..60 => Work::Reboot,
            60..64 => Work::PowerCycle,
            64..68 => self.resize(vm),
            68..97 => Work::Describe,
            _ => Work::Doomed,
        }
    }

    /// With whether it waits for `not_before`. Such a job may find its VM gone, or a later one in its place.
    fn work_on_short_lived(&mut self, vm: u32) -> (Work, bool) {
        let (is_deleted, chance) = (self.deleted.contains(&vm), self.dice.u8(..100));
        match chance {
            0..5 => (Work::Delete, true),
            5..20 => (Work::Reset, true),
            20..30 => (Work::Reset, false),
            _ if is_deleted => {
                self.deleted.remove(&vm);
                (Work::Create, false)
            }
            30..50 => {
                self.deleted.insert(vm);
                (Work::Delete, false)
            }
            50..60 => (self.resize(vm), false),
            60..80 => (Work::Describe, false),
            _ => (Work::Reset, false),
        }
    }

    /// To a size that the VM cannot have by then, in whatever order its jobs run.
    fn resize(&mut self, vm: u32) -> Work {
        let count = self.resizes.entry(vm).or_default();
        *count = *count % 1000 + 1;
        Work::Resize(Machine::NEW.memory + 2 * *count)
    }
}

fn key(number: usize) -> String {
    format!("job-{number}")
}

/// The job as a producer sends it.
pub fn message(job: &Submitted) -> Value {
    let memory = |mib| format!("{mib}MiB");
    let mut message = match job.work {
        Work::Reset => json!({"action": "reset"}),
        Work::Reboot => json!({"action": "reboot"}),
        Work::PowerCycle => json!({"action": "reboot", "params": {"force": true}}),
        Work::Describe => json!({"action": "update", "spec": {"description": job.key}}),
        Work::Resize(mib) => {
            json!({"action": "update", "spec": {"memory": memory(mib)}, "disruption": "restart"})
        }
        Work::Delete => json!({"action": "delete", "params": {"force": true}}),
        Work::Create => json!({"action": "create", "params": {"id": job.vm.to_string()}, "spec": {
            "description": job.key,
            "memory": memory(Machine::NEW.memory),
            "power": "running",
            "disks": {"scsi0": {"size": "1GiB", "storage": "ceph"}},
        }}),
        Work::Doomed => json!({"action": "reset", "expect": {"labels": {"absent": "yes"}}}),
    };
    message["key"] = job.key.as_str().into();
    message["target"] = TARGET.into();
    message["vm"] = if job.by_id { job.vm.to_string() } else { fleet::name(job.vm) }.into();
    message["priority"] = if job.bulk { "bulk" } else { "normal" }.into();
    message["not_before"] = json!(job.not_before);
    message["after"] = json!(job.after.as_slice());
    message["batch"] = json!(job.batch);
    message
}
