//! Times as the scripts have them: in milliseconds, on Redis's clock.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A moment on Redis's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(i64);

pub fn millis(length: Duration) -> u64 {
    length.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Millis {
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or_default()
    }

    /// Zero if `self` is the later one.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_millis((later.0 - self.0).try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for Millis {
    fn from(time: Timestamp) -> Self {
        // Redis writes JSON numbers with 14 digits, which reach the year 4821.
        Self(time.as_millisecond().clamp(0, 90_000_000_000_000))
    }
}
