//! Reaching the broker, and reaching it again.

use std::time::Duration;

use lapin::{Connection, protocol::constants::REPLY_SUCCESS};
use tokio::time::{Instant, sleep, timeout};
use vmjobs_schemas::Namespace;

use crate::amqp::{self, Brokers, topology};

/// What one try gets even when patience has nearly run out, so that a slow broker is not taken for none.
const SHORTEST_TRY: Duration = Duration::from_secs(5);
/// So that a silent node does not use up all of a long patience.
const LONGEST_CONNECT: Duration = Duration::from_secs(20);

/// Where the broker is, and how long to wait for it.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) brokers: Brokers,
    pub(crate) namespace: Namespace,
    pub(crate) name: String,
    pub(crate) patience: Duration,
}

impl Link {
    /// One try at connecting, declaring the topology and `preparing` the connection for its use.
    pub(crate) async fn open<T, F: Future<Output = Result<T, amqp::Error>>>(
        &self,
        time_left: Duration,
        prepare: impl FnOnce(Connection) -> F,
    ) -> Result<T, amqp::Error> {
        let allowed = time_for_a_try(time_left);
        let connection = self.brokers.connect(&self.name, allowed.min(LONGEST_CONNECT)).await?;
        let preparing = async {
            topology::declare_for_producer(&connection, &self.namespace).await?;
            prepare(connection).await
        };
        timeout(allowed, preparing)
            .await
            .map_err(|_| amqp::Error::timed_out("set up a connection", allowed))?
    }

    /// Tries to [`open`](Self::open) until it works, trying again cannot help, or `patience` has run out.
    pub(crate) async fn open_patiently<T, F: Future<Output = Result<T, amqp::Error>>>(
        &self,
        patience: Duration,
        prepare: impl Fn(Connection) -> F,
    ) -> Result<T, amqp::Error> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match self.open(patience.saturating_sub(started.elapsed()), &prepare).await {
                Err(error) if error.is_transient() && started.elapsed() < patience => {
                    sleep(backoff.after(&error)).await;
                }
                outcome => return outcome,
            }
        }
    }
}

pub(crate) fn time_for_a_try(time_left: Duration) -> Duration {
    time_left.max(SHORTEST_TRY)
}

/// Says goodbye, so that the broker logs no lost client. A blocked connection never answers.
pub(crate) async fn close(connection: &Connection) {
    let _ = timeout(Duration::from_secs(2), connection.close(REPLY_SUCCESS, "OK".into())).await;
}

/// Pauses that double from 100 ms to 2 s, jittered so that clients do not all come back at once.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// How long to pause after this failure. Only the first of an outage is logged as a warning.
    pub(crate) fn after(&mut self, error: &amqp::Error) -> Duration {
        match self.failures {
            0 => tracing::warn!("{error}; trying again"),
            _ => tracing::debug!("{error}; trying again"),
        }
        let longest = (100 << self.failures.min(5)).min(2000);
        self.failures = self.failures.saturating_add(1);
        Duration::from_millis(fastrand::u64(longest / 2..=longest))
    }
}
