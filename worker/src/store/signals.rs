//! A signal for each of a worker's targets.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Signals(RwLock<HashMap<String, Arc<Notify>>>);

impl Signals {
    pub fn add(&self, target: &str) {
        self.0.write().entry(target.into()).or_default();
    }

    /// Whether there is such a target.
    pub fn give(&self, target: &str) -> bool {
        self.0.read().get(target).inspect(|signal| signal.notify_one()).is_some()
    }

    pub fn give_all(&self) {
        self.0.read().values().for_each(|signal| signal.notify_one());
    }

    pub async fn wait(&self, target: &str) {
        let signal = self.0.read().get(target).cloned();
        match signal {
            Some(signal) => signal.notified().await,
            None => std::future::pending().await,
        }
    }
}
