//! Reaching the broker, and reaching it again.

use std::time::Duration;

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use vmjobs_plumbing::{
    amqp::{self, Brokers, Node, OwnedConnection, topology},
    backoff::Backoff,
};
use vmjobs_schemas::{Namespace, api::Standing};

/// What one try gets even when patience has nearly run out, so that a slow broker is not taken for none.
const SHORTEST_TRY: Duration = Duration::from_secs(5);
/// So that a silent node does not use up all of a long patience.
const LONGEST_CONNECT: Duration = Duration::from_secs(20);

/// Where the broker is, and how long to wait for it.
#[derive(Debug)]
pub(crate) struct Connector {
    pub(crate) brokers: Brokers,
    pub(crate) namespace: Namespace,
    pub(crate) name: String,
    pub(crate) patience: Duration,
    /// Gets the standings of the first jobs of each call that awaits results.
    pub(crate) standings: Option<mpsc::UnboundedSender<Standing>>,
}

impl Connector {
    /// One try, on each node in turn, at connecting, declaring the topology and `preparing` the connection for its use.
    pub(crate) async fn open<T, F: Future<Output = Result<T, amqp::Error>>>(
        &self,
        time_left: Duration,
        prepare: impl Fn(OwnedConnection, Node) -> F,
    ) -> Result<T, amqp::Error> {
        let (allowed, prepare) = (time_for_a_try(time_left), &prepare);
        let set_up = |connection: OwnedConnection, node: Node| async move {
            let act = format!("set up a connection to {node}");
            let limit = if self.has_other_nodes() { allowed.min(node.patience()) } else { allowed };
            let preparing = async {
                topology::declare_for_producer(&connection, &self.namespace).await?;
                prepare(connection, node).await
            };
            timeout(limit, preparing).await.map_err(|_| amqp::Error::timed_out(act, limit))?
        };
        self.brokers.open(&self.name, allowed.min(LONGEST_CONNECT), set_up).await
    }

    pub(crate) fn has_other_nodes(&self) -> bool {
        self.brokers.nodes().len() > 1
    }

    /// Has the next connection try another node first, if `error` may be this one's fault.
    pub(crate) fn blame(&self, node: &Node, error: &amqp::Error) {
        if matches!(error, amqp::Error::Unreachable { .. }) {
            self.brokers.leave(node);
        }
    }

    /// Tries to [`open`](Self::open) until it works, trying again cannot help, or `patience` has run out.
    pub(crate) async fn open_patiently<T, F: Future<Output = Result<T, amqp::Error>>>(
        &self,
        patience: Duration,
        prepare: impl Fn(OwnedConnection, Node) -> F,
    ) -> Result<T, amqp::Error> {
        let (started, mut outage) = (Instant::now(), Outage::default());
        loop {
            match self.open(patience.saturating_sub(started.elapsed()), &prepare).await {
                Err(error) if error.is_transient() && started.elapsed() < patience => {
                    sleep(outage.delay_after(&error)).await;
                }
                outcome => return outcome,
            }
        }
    }
}

pub(crate) fn time_for_a_try(time_left: Duration) -> Duration {
    time_left.max(SHORTEST_TRY)
}

/// Counts the failures since the broker last worked.
#[derive(Debug, Default)]
pub(crate) struct Outage {
    failures: u32,
}

impl Outage {
    /// How long to pause after this failure. Only the first of an outage is logged as a warning.
    pub(crate) fn delay_after(&mut self, error: &amqp::Error) -> Duration {
        match self.failures {
            0 => tracing::warn!("{error}; trying again"),
            _ => tracing::debug!("{error}; trying again"),
        }
        self.failures = self.failures.saturating_add(1);
        Backoff::CLIENT_RECONNECT.delay(self.failures)
    }
}
