//! A connection that ends with its owner.

use std::{ops::Deref, sync::Arc};

use lapin::{Connection, protocol::constants::REPLY_SUCCESS};
use tokio::runtime::Handle;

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
