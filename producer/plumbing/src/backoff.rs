//! Delays that grow with each failure, with jitter so that those who failed together do not retry together.
//!
//! This is the only use of the `backoff` crate. It only computes delays here: callers count and sleep.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff as _};

/// Delays that double from `first`, give or take half, and never exceed `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The average delay after one failure.
    pub first: Duration,
    /// The upper bound, jitter included.
    pub longest: Duration,
}

impl Backoff {
    /// For a worker that has lost RabbitMQ or Redis. It is short, because jobs are waiting.
    pub const WORKER_RECONNECT: Self =
        Self { first: Duration::from_millis(50), longest: Duration::from_secs(1) };
    /// For a client that has lost the broker or a worker.
    pub const CLIENT_RECONNECT: Self =
        Self { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

    /// The delay after so many failures in a row. Zero counts as one.
    pub fn delay(self, failures: u32) -> Duration {
        let Self { first, longest } = self;
        let mut delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(first.min(longest))
            .with_multiplier(2.0)
            .with_randomization_factor(0.5)
            .with_max_interval(longest)
            .with_max_elapsed_time(None)
            .build();
        (0..failures.clamp(1, 64))
            .filter_map(|_| delays.next_backoff())
            .last()
            .unwrap_or(longest)
            .min(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_with_jitter_up_to_the_longest() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
        for (failures, least, most) in [(1, 0.5, 1.51), (4, 4.0, 12.01), (u32::MAX, 30.0, 60.0)] {
            let drawn: Vec<_> = (0..100).map(|_| backoff.delay(failures).as_secs_f64()).collect();
            assert!(drawn.iter().all(|delay| (least..=most).contains(delay)), "{failures}: {drawn:?}");
            assert!(drawn.iter().any(|delay| *delay != drawn[0]), "no jitter after {failures}");
        }
    }
}
