//! Counts and times results, for Prometheus and for the metrics event.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use vmjobs_schemas::{Bucket, Code, Latency, Party, Status, TargetMetrics};

use super::scrape::registered;

/// No bound is over a quarter above the one before, so no quantile between 100 ms and an hour is further off than that.
/// They include the round times that an objective is likely to name.
#[rustfmt::skip]
const LATENCY_MS: [u64; 53] = [
    80, 100, 125, 156, 190, 230, 280, 340, 420, 520, 640, 800,
    1_000, 1_250, 1_560, 1_900, 2_350, 2_900, 3_500, 4_300, 5_300, 6_500, 8_000,
    10_000, 12_500, 15_500, 19_300, 24_000, 30_000, 36_000, 43_000, 50_000,
    60_000, 75_000, 90_000, 110_000, 135_000, 160_000, 200_000, 240_000,
    300_000, 375_000, 465_000, 580_000, 720_000,
    900_000, 1_100_000, 1_350_000, 1_600_000, 2_000_000, 2_400_000, 3_000_000, 3_600_000,
];
const WAIT_SECONDS: [f64; 7] = [0.05, 1.0, 5.0, 30.0, 300.0, 900.0, 3600.0];
const RUN_SECONDS: [f64; 15] =
    [0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0, 3600.0, 21600.0];

/// A result that has been published.
pub struct Ending<'a> {
    pub target: &'a str,
    pub action: &'a str,
    pub client: Option<&'a str>,
    pub dry_run: bool,
    pub status: Status,
    pub code: Option<Code>,
    pub fault: Option<Party>,
    /// An operator has settled a doubt, whose fault was counted when it arose.
    pub is_verdict: bool,
    pub times: Option<Times>,
}

/// Together, from submission to result, without what the job asked to wait.
#[derive(Clone, Copy)]
pub struct Times {
    pub waited: Duration,
    /// `None` if it never started.
    pub ran: Option<Duration>,
}

pub(super) struct Results {
    pub finished: IntCounterVec,
    by_code: IntCounterVec,
    dry_runs: IntCounterVec,
    latency: HistogramVec,
    waiting_time: HistogramVec,
    running_time: HistogramVec,
    /// When the metrics event's interval began, and its counts by target.
    interval: Mutex<(Instant, BTreeMap<String, TargetMetrics>)>,
}

impl Results {
    pub fn new(registry: &Registry) -> Self {
        let counter =
            |name, help, labels| registered(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels, buckets| {
            registered(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
        };
        Self {
            finished: counter(
                "vmjobs_jobs_finished_total",
                "Results published, except those of dry runs.",
                &["target", "action", "status"],
            ),
            by_code: counter(
                "vmjobs_results_total",
                "Results by error code, and by whose fault that is.",
                &["client", "target", "code", "fault"],
            ),
            dry_runs: counter("vmjobs_dry_runs_total", "Results of dry runs.", &["target", "status"]),
            latency: histogram(
                "vmjobs_job_latency_seconds",
                "Time from submission to result, without what the job asked to wait.",
                &["client", "target"][..],
                LATENCY_MS.map(|bound| bound as f64 / 1000.0).into(),
            ),
            waiting_time: histogram(
                "vmjobs_job_wait_seconds",
                "The part of the latency before a job first ran.",
                &["target"],
                WAIT_SECONDS.into(),
            ),
            running_time: histogram(
                "vmjobs_job_duration_seconds",
                "The part of the latency from when a job first ran.",
                &["action"],
                RUN_SECONDS.into(),
            ),
            interval: Mutex::new((Instant::now(), BTreeMap::new())),
        }
    }

    /// `client` is the label for the job's.
    pub fn count(&self, ending: &Ending<'_>, client: &str) {
        let (&Ending { target, action, .. }, status) = (ending, ending.status.to_string());
        // Dry runs are counted apart, so that no alert on results takes them in.
        if ending.dry_run {
            return self.dry_runs.with_label_values(&[target, &status]).inc();
        }
        self.finished.with_label_values(&[target, action, &status]).inc();
        let mut interval = self.interval.lock();
        let counts = interval.1.entry(target.into()).or_default();
        *counts.finished.entry(status).or_default() += 1;
        if ending.is_verdict {
            return;
        }

        let (code, fault) = (ending.code.map(|it| it.to_string()), ending.fault.map(|it| it.to_string()));
        let labels = [client, target, code.as_deref().unwrap_or("ok"), fault.as_deref().unwrap_or("none")];
        self.by_code.with_label_values(&labels).inc();
        for (tally, name) in [(&mut counts.errors, code), (&mut counts.faults, fault)] {
            name.into_iter().for_each(|name| *tally.entry(name).or_default() += 1);
        }
        if let Some(Times { waited, ran }) = ending.times {
            let latency = waited + ran.unwrap_or_default();
            observe(&mut counts.latency, latency);
            self.latency.with_label_values(&[client, target]).observe(latency.as_secs_f64());
            self.waiting_time.with_label_values(&[target]).observe(waited.as_secs_f64());
            ran.inspect(|ran| self.running_time.with_label_values(&[action]).observe(ran.as_secs_f64()));
        }
    }

    /// The interval's length and counts. The next begins now.
    pub fn end_interval(&self) -> (Duration, BTreeMap<String, TargetMetrics>) {
        let now = Instant::now();
        let (began, counts) = std::mem::replace(&mut *self.interval.lock(), (now, BTreeMap::new()));
        (now - began, counts)
    }
}

fn observe(latency: &mut Latency, time: Duration) {
    let time = u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
    latency.count += 1;
    latency.sum_ms = latency.sum_ms.saturating_add(time);
    latency.max_ms = latency.max_ms.max(time);
    if let Some(up_to_ms) = LATENCY_MS.into_iter().find(|bound| time <= *bound) {
        match latency.buckets.binary_search_by_key(&up_to_ms, |bucket| bucket.up_to_ms) {
            Ok(place) => latency.buckets[place].count += 1,
            Err(place) => latency.buckets.insert(place, Bucket { up_to_ms, count: 1 }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prometheus gives a quantile from somewhere in the bucket that has the true one.
    #[test]
    fn every_time_from_100_ms_to_an_hour_has_a_bucket_within_a_quarter_of_it() {
        for time in (100..10_000).chain((10_000..=3_600_000).step_by(50)) {
            let place = LATENCY_MS.partition_point(|bound| *bound < time);
            let (lower, upper) = (LATENCY_MS[place - 1], LATENCY_MS[place]);
            assert!(4 * (time - lower).max(upper - time) <= time, "{time} ms is in {lower}..={upper}");
        }
    }
}
