//! A controller's computes and disks as JSON, from which another simulator can carry on.
//!
//! Samples of earlier releases hold this form, so a field may be added to the model but never changed or
//! required.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Simulator;
use super::model::{Compute, Disk};
use crate::lock;

/// Longer than any test.
const INDEFINITELY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    computes: BTreeMap<i64, Compute>,
    /// The `status` and `techStatus` that each compute in transition is to reach.
    transitions: BTreeMap<i64, (String, String)>,
    disks: BTreeMap<i64, Disk>,
    last_id: i64,
}

impl Simulator {
    /// The computes and disks as they are now.
    pub fn save(&self) -> Value {
        let mut cloud = lock(&self.cloud);
        cloud.advance();
        let transition = |compute: &Compute| {
            compute.settles.map(|(_, status, tech_status)| (compute.id, (status.into(), tech_status.into())))
        };
        json!(Saved {
            computes: cloud.computes.clone(),
            transitions: cloud.computes.values().filter_map(transition).collect(),
            disks: cloud.disks.clone(),
            last_id: cloud.last_id,
        })
    }

    /// Replaces them with what [`save`](Self::save) gave. A compute that was in transition stays so until
    /// the next restore.
    pub fn restore(&self, saved: &Value) -> anyhow::Result<()> {
        let Saved { mut computes, transitions, disks, last_id } = Saved::deserialize(saved)?;
        for (id, (status, tech_status)) in transitions {
            let settles = (Instant::now() + INDEFINITELY, &*status.leak(), &*tech_status.leak());
            computes.entry(id).and_modify(|compute| compute.settles = Some(settles));
        }
        let mut cloud = lock(&self.cloud);
        (cloud.computes, cloud.disks, cloud.last_id) = (computes, disks, last_id);
        Ok(())
    }

    /// Whether a compute is in transition, such as STOPPING.
    pub fn is_busy(&self) -> bool {
        let mut cloud = lock(&self.cloud);
        cloud.advance();
        cloud.computes.values().any(|compute| compute.settles.is_some())
    }

    /// Sets how long transitions take from now on.
    pub fn set_transition_time(&self, time: Duration) {
        lock(&self.cloud).options.transition_time = time;
    }
}
