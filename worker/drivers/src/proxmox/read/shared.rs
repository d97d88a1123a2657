//! A costly read that the jobs which are waiting for it share.

use std::{sync::Arc, time::Instant};

use vmjobs_engine::Fault;

pub struct Shared<T>(tokio::sync::Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T> Shared<T> {
    /// The result of a read that began no earlier than `moment`.
    pub async fn since(
        &self,
        moment: Instant,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<Arc<T>, Fault> {
        let mut latest = self.0.lock().await;
        if let Some((_, value)) = latest.as_ref().filter(|(began, _)| *began > moment) {
            return Ok(value.clone());
        }
        let began = Instant::now();
        Ok(latest.insert((began, Arc::new(read.await?))).1.clone())
    }
}
