//! Collects a platform's reply, so that all the replies which a process is reading fit in a fixed amount of memory.
//!
//! A reply that outgrows its size class waits, unread, for a place in the next. One in the last class waits for
//! nothing, so they cannot wait for each other in a ring.

use std::fmt;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Nearly every reply is smaller, and takes no place.
const SMALL: usize = 64 << 10;
/// The most bytes of each class, and how many such replies are read at once.
static CLASSES: [(usize, Semaphore); 3] = [
    (1 << 20, Semaphore::const_new(16)),
    (8 << 20, Semaphore::const_new(3)),
    (32 << 20, Semaphore::const_new(1)),
];

#[derive(Debug)]
pub struct TooLarge;

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the reply is larger than 32 MiB")
    }
}

#[derive(Default)]
pub struct Collector {
    bytes: Vec<u8>,
    place: Option<(usize, SemaphorePermit<'static>)>,
}

impl Collector {
    /// For a reply that may have said how long it is.
    pub async fn expecting(length: Option<u64>) -> Result<Self, TooLarge> {
        let length = usize::try_from(length.unwrap_or(0)).map_err(|_| TooLarge)?;
        let mut collector = Self::default();
        collector.make_room(length).await?;
        collector.bytes.reserve_exact(length);
        Ok(collector)
    }

    pub async fn push(&mut self, chunk: &[u8]) -> Result<(), TooLarge> {
        self.make_room(self.bytes.len() + chunk.len()).await?;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn so_far(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives the place up, so the caller should parse the bytes before it next waits.
    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    async fn make_room(&mut self, length: usize) -> Result<(), TooLarge> {
        if length > self.place.as_ref().map_or(SMALL, |(most, _)| *most) {
            let (most, places) = CLASSES.iter().find(|(most, _)| length <= *most).ok_or(TooLarge)?;
            self.place = Some((*most, places.acquire().await.expect("it is never closed")));
            // Growing by steps would leave a copy of each size behind. Pages that stay untouched cost nothing.
            self.bytes.reserve_exact(most - self.bytes.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_large_reply_waits_for_a_place_and_smaller_ones_pass_it() {
        let mut first = Collector::expecting(Some(32 << 20)).await.unwrap();
        let mut second = Box::pin(Collector::expecting(Some(9 << 20)));
        assert!((&mut second).now_or_never().is_none());
        for length in [100, 100 << 10, 2 << 20] {
            let mut smaller = Collector::default();
            smaller.push(&vec![7; length]).await.unwrap();
            assert_eq!(smaller.finish(), vec![7; length]);
        }

        assert!(Collector::expecting(Some((32 << 20) + 1)).await.is_err());
        first.push(&vec![0; 32 << 20]).await.unwrap();
        assert!(first.push(b"x").await.is_err());
        drop(first);
        second.await.unwrap();
    }
}
