//! What the API's routes work with.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use vmjobs_schemas::Period;

use super::{inventory::Inventories, uploads::Uploads};
use crate::{
    access::Access,
    admit::RelayQueue,
    broker::{DeadQueue, EventFeed},
    store::Store,
    telemetry::Readiness,
};

pub struct Api {
    pub worker_id: String,
    pub relay: RelayQueue,
    pub feed: EventFeed,
    pub dead_queue: DeadQueue,
    pub inventories: Inventories,
    pub uploads: Uploads,
    pub request_timeout: Period,
    pub access: Arc<Access>,
    pub store: Arc<Store>,
    pub readiness: Arc<Readiness>,
    /// Ends event streams and long waits. A reload does too, since it may take rights away.
    pub stopping: CancellationToken,
}
