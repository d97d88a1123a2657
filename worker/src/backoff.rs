//! Growing, jittered delays. The only use of the `backoff` crate, which merely computes them here.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

/// The delay after so many failures in a row: doubling from `first`, give or take half, up to `longest`.
pub fn delay(failures: u32, first: Duration, longest: Duration) -> Duration {
    let mut delays = ExponentialBackoffBuilder::new()
        .with_initial_interval(first.min(longest))
        .with_multiplier(2.0)
        .with_randomization_factor(0.5)
        .with_max_interval(longest)
        .with_max_elapsed_time(None)
        .build();
    (0..failures.clamp(1, 64)).filter_map(|_| delays.next_backoff()).last().unwrap_or(longest).min(longest)
}

/// The delay before trying RabbitMQ or Redis again.
pub fn reconnect_delay(failures: u32) -> Duration {
    delay(failures, Duration::from_millis(50), Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_with_jitter_up_to_the_longest() {
        let seconds =
            |failures| delay(failures, Duration::from_secs(1), Duration::from_secs(60)).as_secs_f64();
        for (failures, least, most) in [(1, 0.5, 1.51), (4, 4.0, 12.01), (u32::MAX, 30.0, 60.0)] {
            let drawn: Vec<_> = (0..100).map(|_| seconds(failures)).collect();
            assert!(drawn.iter().all(|delay| (least..=most).contains(delay)), "{failures}: {drawn:?}");
            assert!(drawn.iter().any(|delay| *delay != drawn[0]), "no jitter after {failures}");
        }
    }
}
