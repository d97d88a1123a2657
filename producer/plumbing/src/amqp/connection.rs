//! A connection that ends with its owner.

use std::{ops::Deref, sync::Arc, time::Duration};

use lapin::{Connection, protocol::constants::REPLY_SUCCESS};
use tokio::{runtime::Handle, time::timeout};

const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Closes when it is dropped, whatever its channels wait for.
///
/// lapin's own stays open until each channel has closed. On a node that is cut off, one may never do so, and its
/// consumer then takes messages that nobody reads.
pub struct OwnedConnection {
    connection: Arc<Connection>,
    runtime: Handle,
}

impl OwnedConnection {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection: connection.into(), runtime: Handle::current() }
    }

    /// Says goodbye, so that the broker logs no lost client. It gives up on one that is dead or blocked.
    pub async fn close(&self) {
        let _closed_or_dead =
            timeout(CLOSE_DEADLINE, self.connection.close(REPLY_SUCCESS, "OK".into())).await;
    }
}

impl Deref for OwnedConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for OwnedConnection {
    fn drop(&mut self) {
        if self.status().connected() {
            let connection = self.connection.clone();
            self.runtime.spawn(async move { connection.close(REPLY_SUCCESS, "OK".into()).await });
        }
    }
}
