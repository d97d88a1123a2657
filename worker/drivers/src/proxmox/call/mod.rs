//! Each write at the wire: how it is sent, followed, and found again when its answer is lost.

mod poll;
mod probe;
mod send;

use super::{client::Client, read::Directory};

/// More than a node's history holds.
const ALL_TASKS: u32 = 5000;

/// Makes a cluster's writes.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub client: &'a Client,
    pub directory: &'a Directory,
}

fn is_success(exit: &str) -> bool {
    exit == "OK" || exit.starts_with("WARNINGS: ")
}
