//! Listing what is on a platform, without letting many requests become many listings.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::Mutex, time::Instant};
use vmjobs_engine::{Fault, Listed, Platform};
use vmjobs_schemas::TargetName;

use crate::{config::Config, peers::Clearance};

/// The inventories of this worker's targets.
pub struct Inventories {
    by_target: BTreeMap<String, Inventory>,
    pub(super) config: Arc<Config>,
    pub(super) clearance: Arc<Clearance>,
}

pub(super) struct Inventory {
    pub(super) platform: Arc<dyn Platform>,
    pub(super) owner_label: Option<String>,
    /// When the latest listing began, and what it found.
    latest: Mutex<Option<(Instant, Arc<[Listed]>)>>,
}

impl Inventories {
    pub fn new(
        config: &Arc<Config>,
        platforms: &BTreeMap<TargetName, Arc<dyn Platform>>,
        clearance: Arc<Clearance>,
    ) -> Self {
        let inventory = |(name, platform): (&TargetName, &Arc<dyn Platform>)| {
            let owner_label = config.rules(name).tenancy.owner_label.clone();
            (name.to_string(), Inventory { platform: platform.clone(), owner_label, latest: None.into() })
        };
        let by_target = platforms.iter().map(inventory).collect();
        Self { by_target, config: config.clone(), clearance }
    }

    pub(super) fn of(&self, target: &str) -> Option<&Inventory> {
        self.by_target.get(target)
    }
}

impl Inventory {
    /// One listing at a time, however many ask. Requests share one that began after they came.
    pub(super) async fn read(&self) -> Result<Arc<[Listed]>, Fault> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, listed)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(listed.clone());
        }
        let began = Instant::now();
        let mut listed = self.platform.list().await?;
        listed.sort_by(|a, b| a.subject.cmp(&b.subject));
        Ok(latest.insert((began, listed.into())).1.clone())
    }
}
