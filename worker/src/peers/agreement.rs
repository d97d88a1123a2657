//! What follows from the other workers' settings. Pure.
//!
//! Where one value is the safe one, it holds on every worker. It must go on holding while the worker that has it is
//! restarted, so a worker that sees a laxer one leaves a hold behind. Workers that never met leave none: whoever
//! stops them all and starts others has changed the setting on purpose.

use std::collections::BTreeMap;

use crate::{
    config::{Caution, Difference, Profile},
    store::{Hold, Roster},
};

/// In leases: an hour by default. What is retired too early cannot be brought back.
const HOLD_OF_TIMES: u64 = 120;
/// Five minutes by default. No job is admitted meanwhile, if the clients were removed on purpose.
const HOLD_OF_CLIENTS: u64 = 10;

pub struct Agreement {
    pub caution: Caution,
    /// What this worker is to ask for.
    pub holds: Vec<Hold>,
    /// By setting, each with a live worker that has it so.
    pub differences: BTreeMap<String, (String, Difference)>,
    others: Vec<Profile>,
}

impl Agreement {
    pub fn new(ours: &Profile, lease_ms: u64, roster: &Roster) -> Self {
        let held = roster.holds.iter().filter_map(|text| serde_json::from_str(text).ok());
        let mut caution = held.fold(ours.caution, Caution::with);
        let (mut holds, mut differences, mut others) = (Vec::new(), BTreeMap::new(), Vec::new());
        for peer in &roster.peers {
            let Ok(theirs) = serde_json::from_str::<Profile>(&peer.profile) else { continue };
            caution = caution.with(theirs.caution);
            if peer.is_live {
                holds.extend(holds_against(ours.caution, theirs.caution, lease_ms));
                for difference in ours.differences(&theirs) {
                    differences.insert(difference.setting.clone(), (peer.worker.clone(), difference));
                }
            }
            others.push(theirs);
        }
        holds.sort_by(|a, b| a.text.cmp(&b.text));
        holds.dedup();
        Self { caution, holds, differences, others }
    }

    /// Whether another worker would have registered the target with this digest.
    pub fn is_anothers(&self, target: &str, digest: &str) -> bool {
        self.others.iter().any(|profile| profile.digest(target).as_deref() == Some(digest))
    }
}

fn holds_against(ours: Caution, theirs: Caution, lease_ms: u64) -> impl Iterator<Item = Hold> {
    let none = Caution::default();
    let parts = [
        (Caution { retention_ms: ours.retention_ms, ..none }, HOLD_OF_TIMES),
        (Caution { settle_ms: ours.settle_ms, ..none }, HOLD_OF_TIMES),
        (Caution { has_clients: ours.has_clients, ..none }, HOLD_OF_CLIENTS),
    ];
    parts.into_iter().filter(move |(part, _)| theirs.with(*part) != theirs).map(move |(part, leases)| Hold {
        text: serde_json::to_string(&part).expect("it has only text for keys"),
        length: lease_ms.saturating_mul(leases),
    })
}
