//! What a worker counts itself. No label holds a key, a VM or anything else that a producer can invent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Instant,
};

use parking_lot::{Mutex, RwLock};
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};
use vmjobs_drivers::CallMetrics;
use vmjobs_schemas::{WorkerMetrics, api::TargetView};

use super::{
    first_sight::{FirstSights, Scraper},
    results::{Ending, Results},
    scrape::{Scrape, registered},
};
use crate::config::{Config, LOCAL};

pub struct Metrics {
    registry: Registry,
    started: Instant,
    first_sights: Mutex<FirstSights>,
    targets: RwLock<BTreeSet<String>>,
    clients: RwLock<BTreeSet<String>>,
    results: Results,
    retries: IntCounterVec,
    duplicates: IntCounterVec,
    webhooks: IntCounterVec,
    unpublished: IntCounterVec,
    requests: IntCounterVec,
    pub dead_letters: IntCounter,
    pub results_dropped: IntCounter,
    pub inflow: Inflow,
    pub redeclared: IntCounter,
    pub admitting: IntGauge,
    pub recovering: IntGauge,
    /// The jobs on which this worker holds a lease.
    pub running: IntGauge,
    capacity: IntGauge,
    /// By target: whether this worker takes its jobs.
    pub serves: IntGaugeVec,
    pub settings_differing: IntGauge,
    pub reload_refused: IntGauge,
    pub calls: CallMetrics,
}

/// How many messages this worker has sent to each queue that drops its oldest, since it last looked at that queue.
#[derive(Default)]
pub struct Inflow(Mutex<HashMap<String, u64>>);

impl Inflow {
    pub fn add(&self, queue: String) {
        *self.0.lock().entry(queue).or_default() += 1;
    }

    pub fn take(&self, queue: &str) -> u64 {
        self.0.lock().remove(queue).unwrap_or(0)
    }
}

impl Metrics {
    pub fn new(config: &Config) -> Self {
        let registry = Registry::new();
        let counters =
            |name, help, labels| registered(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges =
            |name, help, labels| registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let counter = |name, help| registered(&registry, IntCounter::new(name, help));
        let gauge = |name, help| registered(&registry, IntGauge::new(name, help));
        let metrics = Self {
            started: Instant::now(),
            first_sights: FirstSights::new(Instant::now()).into(),
            targets: RwLock::default(),
            clients: RwLock::default(),
            results: Results::new(&registry),
            retries: counters("vmjobs_job_retries_total", "Attempts that ended in a retry.", &["target"][..]),
            duplicates: counters(
                "vmjobs_duplicates_total",
                "Submissions of a job that was known.",
                &["target"],
            ),
            webhooks: counters(
                "vmjobs_webhook_events_total",
                "Events offered to an endpoint, or given up on.",
                &["webhook", "outcome"],
            ),
            unpublished: counters(
                "vmjobs_unpublished_messages_total",
                "Messages that were given up, because no queue took them.",
                &["kind"],
            ),
            requests: counters(
                "vmjobs_http_requests_total",
                "HTTP requests that were answered.",
                &["method", "route", "status"],
            ),
            dead_letters: counter("vmjobs_dead_letters_total", "Messages that were no job."),
            results_dropped: counter(
                "vmjobs_results_dropped_total",
                "Results that the full results queue dropped or refused.",
            ),
            inflow: Inflow::default(),
            redeclared: counter(
                "vmjobs_redeclared_total",
                "Deleted queues and exchanges that were declared again.",
            ),
            admitting: gauge("vmjobs_admitting", "Whether the broker sends new jobs to this worker."),
            recovering: gauge(
                "vmjobs_recovering",
                "Whether this worker's Redis lacks writes that were witnessed.",
            ),
            running: gauge("vmjobs_worker_jobs", "Jobs that this worker is running."),
            capacity: gauge("vmjobs_worker_capacity", "Jobs that this worker can run at once."),
            serves: gauges("vmjobs_worker_serves", "Whether this worker can use the target.", &["target"]),
            settings_differing: gauge(
                "vmjobs_settings_differing",
                "Settings that another worker has otherwise.",
            ),
            reload_refused: gauge("vmjobs_reload_refused", "Whether the latest reload was refused."),
            calls: CallMetrics::default(),
            registry: registry.clone(),
        };
        metrics.calls.register(&registry).expect("each metric is registered once");
        metrics.capacity.set(config.max_jobs.get().into());
        let build = gauges("vmjobs_build_info", "The worker's release.", &["version"]);
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        metrics.take_up(config);
        metrics
    }

    /// Takes from it the names that may become labels.
    pub fn take_up(&self, config: &Config) {
        *self.targets.write() = config.targets.keys().map(ToString::to_string).collect();
        *self.clients.write() =
            config.clients.keys().map(ToString::to_string).chain([LOCAL.into()]).collect();
    }

    /// Counts a result that has been published. Only a configured client becomes a label.
    pub fn ended(&self, ending: &Ending<'_>) {
        self.results.count(
            ending,
            ending.client.filter(|client| self.clients.read().contains(*client)).unwrap_or_default(),
        );
    }

    /// The label for the target of a job that was not admitted, which its producer may have invented.
    pub fn known_target<'a>(&self, target: &'a str) -> &'a str {
        if self.targets.read().contains(target) { target } else { "" }
    }

    pub fn retried(&self, target: &str) {
        self.retries.with_label_values(&[target]).inc();
    }

    pub fn duplicate(&self, target: &str) {
        self.duplicates.with_label_values(&[target]).inc();
    }

    pub fn answered(&self, method: &str, route: &str, status: &str) {
        self.requests.with_label_values(&[method, route, status]).inc();
    }

    pub fn webhook(&self, name: &str, outcome: &str) -> IntCounter {
        self.webhooks.with_label_values(&[name, outcome])
    }

    pub fn unpublished(&self, kind: &str) -> IntCounter {
        self.unpublished.with_label_values(&[kind])
    }

    /// Every metric, in Prometheus's text format. Anybody who is no `scraper` gets the counts as they are.
    pub fn render(&self, scrape: &Scrape<'_>, scraper: Option<Scraper>) -> String {
        // Held from the start, so that scrapes are noted in the order of what they show.
        let mut first_sights = self.first_sights.lock();
        let mut families = self.registry.gather();
        if let Some(scraper) = scraper {
            first_sights.zero_new_series(&mut families, scraper, Instant::now());
        }
        drop(first_sights);
        families.extend(scrape.gauges().gather());
        TextEncoder::new().encode_to_string(&families).expect("the metrics are well formed")
    }

    /// The `data` of the metrics event. The next has what is counted from now on.
    pub fn end_interval(&self, worker: &str, targets: &[TargetView]) -> WorkerMetrics {
        let series = |counters: &IntCounterVec| {
            counters.collect().into_iter().flat_map(|mut family| family.take_metric())
        };
        let total = |counters| series(counters).map(|one| one.get_counter().get_value() as u64).sum();
        let mut finished = BTreeMap::<String, u64>::new();
        for one in series(&self.results.finished) {
            for status in one.get_label().iter().filter(|label| label.name() == "status") {
                *finished.entry(status.value().into()).or_default() += one.get_counter().get_value() as u64;
            }
        }
        let (interval, mut by_target) = self.results.end_interval();
        for target in targets {
            if self.targets.read().contains(&target.name) || by_target.contains_key(&target.name) {
                let figures = by_target.entry(target.name.clone()).or_default();
                (figures.backlog, figures.waiting) = (target.backlog, target.waiting.clone());
                (figures.running, figures.runnable, figures.slots) =
                    (target.running, target.runnable, target.max_concurrent);
            }
        }
        WorkerMetrics {
            worker: worker.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            targets: self.targets.read().iter().cloned().collect(),
            admitting: self.admitting.get() == 1,
            running: self.running.get().unsigned_abs(),
            capacity: self.capacity.get().unsigned_abs(),
            finished,
            retries: total(&self.retries),
            duplicates: total(&self.duplicates),
            interval_ms: interval.as_millis() as u64,
            by_target,
        }
    }
}
