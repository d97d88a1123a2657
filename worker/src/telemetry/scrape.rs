//! The gauges that are read when Prometheus scrapes. They are made anew each time, so that nothing stale is shown while
//! Redis is away.

use jiff::Timestamp;
use prometheus::{Gauge, GaugeVec, IntGaugeVec, Opts, Registry, core::Collector};
use vmjobs_schemas::api::{ScheduleView, TargetView};

/// What is true at the moment of a scrape.
pub struct Scrape<'a> {
    pub ready: bool,
    pub targets: &'a [TargetView],
    pub schedules: &'a [ScheduleView],
    pub redis: Option<RedisUsage>,
}

pub struct RedisUsage {
    pub used_bytes: u64,
    pub full_at_bytes: u64,
    pub unsent_events: u64,
    pub paused_batches: u64,
}

impl Scrape<'_> {
    pub(super) fn gauges(&self) -> Registry {
        let registry = Registry::new();
        let gauge = |name, help, value| registered(&registry, Gauge::new(name, help)).set(value);
        gauge("vmjobs_ready", "Whether this worker has RabbitMQ and Redis.", self.ready.into());
        if let Some(redis) = &self.redis {
            gauge("vmjobs_redis_used_bytes", "The memory that Redis uses.", redis.used_bytes as f64);
            gauge(
                "vmjobs_redis_full_bytes",
                "The use past which new jobs are refused.",
                redis.full_at_bytes as f64,
            );
            gauge(
                "vmjobs_unsent_events",
                "Events that wait in Redis to be published.",
                redis.unsent_events as f64,
            );
            gauge("vmjobs_batches_paused", "Batches that wait for an operator.", redis.paused_batches as f64);
            let loss = self.targets.first().and_then(|target| target.redis_loss.as_ref());
            gauge(
                "vmjobs_redis_loss_timestamp_seconds",
                "When Redis was last found to have lost writes.",
                loss.map_or(0.0, |loss| seconds(loss.noticed_at)),
            );
        }
        self.add_targets(&registry);
        let help = "When the schedule is overdue, unless a firing succeeds first.";
        let options = Opts::new("vmjobs_schedule_overdue_timestamp_seconds", help);
        let overdue = registered(&registry, GaugeVec::new(options, &["schedule"]));
        for schedule in self.schedules {
            schedule
                .overdue_at
                .inspect(|time| overdue.with_label_values(&[&schedule.name]).set(seconds(*time)));
        }
        registry
    }

    fn add_targets(&self, registry: &Registry) {
        let shared = |name, help, value: fn(&TargetView) -> Option<f64>| {
            let gauge = registered(registry, GaugeVec::new(Opts::new(name, help), &["target"]));
            for target in self.targets {
                value(target).inspect(|value| gauge.with_label_values(&[&target.name]).set(*value));
            }
        };
        shared("vmjobs_target_up", "Whether any worker can use the target.", |it| Some(it.up.into()));
        shared("vmjobs_target_workers", "Workers that are configured for the target.", |it| {
            Some(it.workers.into())
        });
        shared("vmjobs_target_paused", "Whether an operator has paused the target.", |it| {
            Some(it.paused_by.is_some().into())
        });
        shared("vmjobs_target_slots", "The target's max_concurrent.", |it| Some(it.max_concurrent as f64));
        shared("vmjobs_jobs_running", "Jobs that hold a slot, on any worker.", |it| Some(it.running as f64));
        shared("vmjobs_jobs_runnable", "Jobs that lack nothing but a worker.", |it| Some(it.runnable as f64));
        shared("vmjobs_jobs_in_doubt", "Jobs in doubt that hold a VM's line.", |it| Some(it.in_doubt as f64));
        shared("vmjobs_backlog_jobs", "Jobs that have not ended.", |it| Some(it.backlog as f64));
        shared("vmjobs_backlog_oldest_timestamp_seconds", "When the oldest job in line joined it.", |it| {
            it.oldest_job_at.map(seconds)
        });

        let options = Opts::new("vmjobs_jobs_waiting", "Jobs that have no slot, by what they wait for.");
        let waiting = registered(registry, IntGaugeVec::new(options, &["target", "reason"]));
        for target in self.targets {
            for (reason, jobs) in &target.waiting {
                waiting.with_label_values(&[&target.name, reason]).set(*jobs as i64);
            }
        }
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

pub(super) fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> C {
    let collector = collector.expect("the names are valid");
    registry.register(Box::new(collector.clone())).expect("each metric is registered once");
    collector
}
