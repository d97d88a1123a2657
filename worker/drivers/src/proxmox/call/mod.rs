//! Each write at the wire: how it is sent, followed, and found again when its answer is lost.

mod firewall;
mod lag;
mod poll;
mod probe;
mod send;

use std::time::Duration;

use super::{client::Client, read::Directory};

/// Makes a cluster's writes.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub client: &'a Client,
    pub directory: &'a Directory,
    /// How long a VM stays off after a stop.
    pub start_delay: Duration,
}
