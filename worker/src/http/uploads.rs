//! Bounds the memory of the request bodies that are arriving, or waiting to be admitted.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::problem::{Kind, Refusal};

/// This much of each body is not counted, so a usual job is never refused because of others' large ones.
const FREE: usize = 8 << 10;
const MOST: usize = 24 << 20;
const MOST_OF_A_CLIENT: usize = 16 << 20;

/// The bytes by client.
#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<HashMap<String, usize>>>);

/// One body's share, until this is dropped.
pub struct Upload {
    uploads: Uploads,
    client: String,
    bytes: usize,
}

impl Uploads {
    pub(super) fn begin(&self, client: &str) -> Upload {
        Upload { uploads: self.clone(), client: client.into(), bytes: 0 }
    }
}

impl Upload {
    pub fn grow_to(&mut self, size: usize) -> Result<(), Refusal> {
        let more = size.saturating_sub(FREE + self.bytes);
        if more == 0 {
            return Ok(());
        }
        let mut clients = self.uploads.0.lock();
        let total: usize = clients.values().sum();
        let own = clients.entry(self.client.clone()).or_default();
        if total + more > MOST || *own + more > MOST_OF_A_CLIENT {
            return Err(Refusal::new(Kind::TooManyRequests, "too many large bodies are on their way in"));
        }
        *own += more;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(own) = self.uploads.0.lock().get_mut(&self.client) {
            *own -= self.bytes;
        }
    }
}
