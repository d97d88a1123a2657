//! What Prometheus scrapes. No label holds a key, a VM or anything else that a producer can invent.

use std::{
    collections::BTreeMap,
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, core::Collector,
};
use vmjobs_drivers::CallMetrics;
use vmjobs_schemas::{Action, Status, TargetName, WorkerMetrics, api::TargetView};

const SECONDS: [f64; 13] = [0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0];

pub struct Metrics {
    registry: Registry,
    started: Instant,
    targets: Vec<String>,
    finished: IntCounterVec,
    dry_runs: IntCounterVec,
    waiting_time: HistogramVec,
    running_time: HistogramVec,
    retries: IntCounterVec,
    duplicates: IntCounterVec,
    webhooks: IntCounterVec,
    unpublished: IntCounterVec,
    pub dead_letters: IntCounter,
    pub results_dropped: IntCounter,
    /// How many results this worker has sent to the results queue since it last looked at that queue.
    pub results_kept: AtomicU64,
    pub redeclared: IntCounter,
    pub admitting: IntGauge,
    pub recovering: IntGauge,
    /// The jobs on which this worker holds a lease.
    pub running: IntGauge,
    /// By target: whether this worker takes its jobs.
    pub serves: IntGaugeVec,
    pub settings_differing: IntGauge,
    pub calls: CallMetrics,
}

/// What is true at the moment of a scrape.
pub struct Scrape<'a> {
    pub ready: bool,
    pub targets: &'a [TargetView],
    pub redis: Option<RedisUsage>,
}

pub struct RedisUsage {
    pub used_bytes: u64,
    pub full_at_bytes: u64,
    pub unsent_events: u64,
}

impl Metrics {
    pub fn new<'a>(targets: impl Iterator<Item = &'a TargetName>) -> Self {
        let registry = Registry::new();
        let counter =
            |name, help, labels| registered(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let histogram = |name, help| {
            let options = HistogramOpts::new(name, help).buckets(SECONDS.into());
            registered(&registry, HistogramVec::new(options, &["target", "action"]))
        };
        let metrics = Self {
            started: Instant::now(),
            targets: targets.map(ToString::to_string).collect(),
            finished: counter(
                "vmjobs_jobs_finished_total",
                "Results published, except those of dry runs.",
                &["target", "action", "status"],
            ),
            dry_runs: counter("vmjobs_dry_runs_total", "Results of dry runs.", &["target", "status"]),
            waiting_time: histogram("vmjobs_job_wait_seconds", "Time from admission until a job first ran."),
            running_time: histogram(
                "vmjobs_job_duration_seconds",
                "Time from when a job first ran until it ended.",
            ),
            retries: counter("vmjobs_job_retries_total", "Attempts that ended in a retry.", &["target"]),
            duplicates: counter(
                "vmjobs_duplicates_total",
                "Submissions of a job that was known.",
                &["target"],
            ),
            webhooks: counter(
                "vmjobs_webhook_events_total",
                "Events offered to an endpoint, or given up on.",
                &["webhook", "outcome"],
            ),
            unpublished: counter(
                "vmjobs_unpublished_messages_total",
                "Messages that were given up, because a queue refused them or did not answer.",
                &["kind"],
            ),
            dead_letters: registered(
                &registry,
                IntCounter::new("vmjobs_dead_letters_total", "Messages that were no job."),
            ),
            results_dropped: registered(
                &registry,
                IntCounter::new(
                    "vmjobs_results_dropped_total",
                    "Results that the full results queue dropped or refused.",
                ),
            ),
            results_kept: AtomicU64::new(0),
            redeclared: registered(
                &registry,
                IntCounter::new(
                    "vmjobs_redeclared_total",
                    "Deleted queues and exchanges that were declared again.",
                ),
            ),
            admitting: registered(
                &registry,
                IntGauge::new("vmjobs_admitting", "Whether the broker sends new jobs to this worker."),
            ),
            recovering: registered(
                &registry,
                IntGauge::new(
                    "vmjobs_recovering",
                    "Whether this worker's Redis lacks writes that were witnessed.",
                ),
            ),
            running: registered(
                &registry,
                IntGauge::new("vmjobs_worker_jobs", "Jobs that this worker is running."),
            ),
            serves: registered(
                &registry,
                IntGaugeVec::new(
                    Opts::new("vmjobs_worker_serves", "Whether this worker can use the target."),
                    &["target"],
                ),
            ),
            settings_differing: registered(
                &registry,
                IntGauge::new("vmjobs_settings_differing", "Settings that another worker has otherwise."),
            ),
            calls: CallMetrics::default(),
            registry: registry.clone(),
        };
        metrics.calls.register(&registry).expect("each metric is registered once");
        let build = IntGaugeVec::new(Opts::new("vmjobs_build_info", "The worker's release."), &["version"]);
        registered(&registry, build).with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        metrics.start_at_zero();
        metrics
    }

    /// Prometheus sees no increase in a series that first appears at 1, so without this the first failure would
    /// raise no alert.
    fn start_at_zero(&self) {
        for kind in ["event", "reply", "dead"] {
            self.unpublished(kind);
        }
        for target in &self.targets {
            self.retries.with_label_values(&[target]);
            self.duplicates.with_label_values(&[target]);
            for status in Status::FINAL {
                self.dry_runs.with_label_values(&[target, &status.to_string()]);
            }
            for (action, status) in
                Action::ALL.iter().flat_map(|action| Status::FINAL.iter().map(move |status| (action, status)))
            {
                self.finished.with_label_values(&[target, &action.to_string(), &status.to_string()]);
            }
        }
    }

    /// Counts a job whose result has been published.
    pub fn finished(&self, target: &str, action: &str, status: Status) {
        self.finished.with_label_values(&[target, action, &status.to_string()]).inc();
    }

    /// Dry runs are counted apart, so that no alert on results takes them in.
    pub fn dry_run(&self, target: &str, status: Status) {
        self.dry_runs.with_label_values(&[target, &status.to_string()]).inc();
    }

    /// Records how long a finished job waited for its first run, and how long it took from then on.
    pub fn timed(&self, target: &str, action: &str, waited: Duration, ran: Duration) {
        self.waiting_time.with_label_values(&[target, action]).observe(waited.as_secs_f64());
        self.running_time.with_label_values(&[target, action]).observe(ran.as_secs_f64());
    }

    /// Counts a job that was not admitted. Its producer may have invented the target, so only ours become labels.
    pub fn refused(&self, target: &str, action: &str, dry_run: bool, status: Status) {
        let is_ours = self.targets.iter().any(|ours| ours == target);
        let target = if is_ours { target } else { "" };
        if dry_run { self.dry_run(target, status) } else { self.finished(target, action, status) }
    }

    pub fn retried(&self, target: &str) {
        self.retries.with_label_values(&[target]).inc();
    }

    pub fn duplicate(&self, target: &str) {
        self.duplicates.with_label_values(&[target]).inc();
    }

    pub fn webhook(&self, name: &str, outcome: &str) -> IntCounter {
        self.webhooks.with_label_values(&[name, outcome])
    }

    pub fn unpublished(&self, kind: &str) -> IntCounter {
        self.unpublished.with_label_values(&[kind])
    }

    /// Every metric, in Prometheus's text format.
    pub fn render(&self, scrape: &Scrape<'_>) -> String {
        let mut families = self.registry.gather();
        families.extend(scrape.gauges().gather());
        TextEncoder::new().encode_to_string(&families).expect("the metrics are well formed")
    }

    pub fn summary(&self, worker: &str) -> WorkerMetrics {
        let series = |counters: &IntCounterVec| {
            counters.collect().into_iter().flat_map(|mut family| family.take_metric())
        };
        let total = |counters| series(counters).map(|one| one.get_counter().get_value() as u64).sum();
        let mut finished = BTreeMap::<String, u64>::new();
        for one in series(&self.finished) {
            for status in one.get_label().iter().filter(|label| label.name() == "status") {
                *finished.entry(status.value().into()).or_default() += one.get_counter().get_value() as u64;
            }
        }
        WorkerMetrics {
            worker: worker.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started.elapsed().as_secs(),
            targets: self.targets.clone(),
            admitting: self.admitting.get() == 1,
            running: self.running.get().unsigned_abs(),
            finished,
            retries: total(&self.retries),
            duplicates: total(&self.duplicates),
        }
    }
}

impl Scrape<'_> {
    /// Made anew for each scrape, so that nothing stale is shown while Redis is away.
    fn gauges(&self) -> Registry {
        let registry = Registry::new();
        let ready = IntGauge::new("vmjobs_ready", "Whether this worker has RabbitMQ and Redis.");
        registered(&registry, ready).set(self.ready.into());
        if let Some(redis) = &self.redis {
            let gauge =
                |name, help, value| registered(&registry, IntGauge::new(name, help)).set(value as i64);
            gauge("vmjobs_redis_used_bytes", "The memory that Redis uses.", redis.used_bytes);
            gauge("vmjobs_redis_full_bytes", "The use past which new jobs are refused.", redis.full_at_bytes);
            gauge("vmjobs_unsent_events", "Events that wait in Redis to be published.", redis.unsent_events);
        }

        let shared = |name, help, value: fn(&TargetView) -> Option<f64>| {
            let gauge = registered(&registry, GaugeVec::new(Opts::new(name, help), &["target"]));
            for target in self.targets {
                value(target).inspect(|value| gauge.with_label_values(&[&target.name]).set(*value));
            }
        };
        shared("vmjobs_target_up", "Whether any worker can use the target.", |target| Some(target.up.into()));
        shared("vmjobs_target_paused", "Whether an operator has paused the target.", |target| {
            Some(target.paused_by.is_some().into())
        });
        shared("vmjobs_target_slots", "The target's max_concurrent.", |target| {
            Some(target.max_concurrent as f64)
        });
        shared("vmjobs_jobs_running", "Jobs that hold a slot, on any worker.", |target| {
            Some(target.running as f64)
        });
        shared("vmjobs_jobs_runnable", "Jobs that could start now.", |target| Some(target.runnable as f64));
        shared("vmjobs_jobs_in_doubt", "Jobs in doubt that hold a VM's line.", |target| {
            Some(target.in_doubt as f64)
        });
        shared("vmjobs_backlog_jobs", "Jobs that have not ended.", |target| Some(target.backlog as f64));
        shared(
            "vmjobs_backlog_oldest_timestamp_seconds",
            "When the oldest job in line joined it.",
            |target| target.oldest_job_at.map(|time| time.as_duration().as_secs_f64()),
        );
        shared(
            "vmjobs_redis_loss_timestamp_seconds",
            "When Redis was last found to have lost writes.",
            |target| {
                Some(
                    target
                        .redis_loss
                        .as_ref()
                        .map_or(0.0, |loss| loss.noticed_at.as_duration().as_secs_f64()),
                )
            },
        );
        registry
    }
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("the names are valid");
    registry.register(Box::new(collector.clone())).expect("each metric is registered once");
    collector
}
