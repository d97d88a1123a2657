//! An endless, seeded supply of jobs.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::history::{Batch, Submitted, Work};

pub const TARGET: &str = "lab";
pub const VMS: u32 = 200;
pub const BURST: usize = 40;
/// The simulator's `web-1`.
const FIRST_ID: u32 = 101;
/// Every burst has a job for each of these VMs, so that their lines are long.
const BUSY_VMS: usize = 4;

pub struct Workload {
    dice: Rng,
    made: usize,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self { dice: Rng::with_seed(seed), made: 0 }
    }

    /// Jobs on different VMs, which depend only on earlier bursts. So it does not matter in what order
    /// they reach the broker, as long as each burst is confirmed before the next is sent.
    pub fn burst(&mut self, now: Timestamp) -> Vec<Submitted> {
        let (earlier, dice) = (self.made, &mut self.dice);
        self.made += BURST;
        let mut vms: Vec<_> = (FIRST_ID..FIRST_ID + VMS).collect();
        dice.shuffle(&mut vms[BUSY_VMS..]);
        let batch = (earlier.is_multiple_of(3 * BURST)).then(|| Batch {
            id: format!("batch-{earlier}"),
            max_parallel: dice.usize(2..=4),
            max_failures: 1,
            canary: dice.usize(..=2),
        });
        let job = |(place, vm): (usize, u32)| {
            let batch = batch.clone().filter(|_| place >= BURST - 10);
            let work = match dice.u8(..100) {
                0..50 => Work::Reset,
                50..60 => Work::Reboot,
                60..67 => Work::PowerCycle,
                67..97 => Work::Describe,
                _ => Work::Doomed,
            };
            Submitted {
                key: key(earlier + place),
                vm,
                by_id: dice.u8(..100) < 5,
                work,
                bulk: batch.is_some() && dice.bool(),
                not_before: (dice.u8(..100) < 4).then(|| now + Duration::from_millis(dice.u64(..6000))),
                after: (earlier > 0 && dice.u8(..100) < 8)
                    .then(|| key(dice.usize(earlier.saturating_sub(2 * BURST)..earlier))),
                batch,
            }
        };
        vms.into_iter().take(BURST).enumerate().map(job).collect()
    }
}

fn key(number: usize) -> String {
    format!("job-{number}")
}

/// The job as a producer sends it.
pub fn message(job: &Submitted) -> Value {
    let mut message = match job.work {
        Work::Reset => json!({"action": "reset"}),
        Work::Reboot => json!({"action": "reboot"}),
        Work::PowerCycle => json!({"action": "reboot", "params": {"force": true}}),
        Work::Describe => json!({"action": "update", "spec": {"description": job.key}}),
        Work::Doomed => json!({"action": "reset", "expect": {"labels": {"absent": "yes"}}}),
    };
    let vm = if job.by_id { job.vm.to_string() } else { format!("web-{}", job.vm - FIRST_ID + 1) };
    message["key"] = job.key.as_str().into();
    message["target"] = TARGET.into();
    message["vm"] = vm.into();
    message["priority"] = if job.bulk { "bulk" } else { "normal" }.into();
    message["not_before"] = json!(job.not_before);
    message["after"] = json!(job.after.as_slice());
    message["batch"] = json!(job.batch);
    message
}
