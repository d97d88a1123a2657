//! The programs that are compared. All read the same queue and write to the same one.

pub mod bare;

use std::{fmt, process::Stdio};

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use vmjobs_tests::site::Worker;

use crate::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Vmjobs,
    Bare,
    Celery { pool: &'static str, size: u32 },
}

/// A contender at work, which ends when this is dropped.
pub enum Running {
    Worker(Worker),
    Group(Child),
}

impl Contender {
    pub const CELERY_POOLS: [Self; 6] = [
        Self::Celery { pool: "solo", size: 1 },
        Self::Celery { pool: "prefork", size: 2 },
        Self::Celery { pool: "prefork", size: 4 },
        Self::Celery { pool: "prefork", size: 8 },
        Self::Celery { pool: "threads", size: 16 },
        Self::Celery { pool: "gevent", size: 32 },
    ];

    /// A job as this contender takes it.
    pub fn message(self, job: &Value) -> (Vec<u8>, BasicProperties) {
        let properties = BasicProperties::default()
            .with_delivery_mode(vmjobs_plumbing::amqp::PERSISTENT)
            .with_content_type("application/json".into())
            .with_user_id("guest".into());
        let Self::Celery { .. } = self else { return (job.to_string().into(), properties) };
        let mut headers = FieldTable::default();
        for (name, value) in [("task", "update"), ("id", &uuid::Uuid::new_v4().to_string())] {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let properties = properties.with_headers(headers).with_content_encoding("utf-8".into());
        (json!([[job], {}, {}]).to_string().into(), properties)
    }

    pub async fn start(self, trial: &Trial<'_>) -> anyhow::Result<Running> {
        let mut command = match self {
            Self::Vmjobs => return Ok(Running::Worker(trial.site.launch().await)),
            Self::Bare => {
                let mut command = Command::new(std::env::current_exe()?);
                command.arg("--be-the-bare-loop");
                command
            }
            Self::Celery { pool, size } => {
                trial.site.file("celery_worker.py", include_str!("celery_worker.py"));
                let mut command = Command::new("celery");
                command
                    .args(["--quiet", "--app", "celery_worker", "worker", "--pool", pool, "--concurrency"])
                    .arg(size.to_string())
                    .args(["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=error"])
                    .env("PYTHONWARNINGS", "ignore")
                    .current_dir(trial.site.folder());
                command
            }
        };
        command
            .env("BENCH_AMQP_URL", &trial.site.amqp_urls()[0])
            .env("BENCH_REDIS_URL", trial.rig.redis.url())
            .env("BENCH_NAMESPACE", &trial.site.namespace)
            .env("BENCH_PLATFORM", trial.platform.vms_url())
            .stdin(Stdio::null())
            .process_group(0);
        Ok(Running::Group(command.spawn()?))
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vmjobs => f.write_str("vmjobs"),
            Self::Bare => f.write_str("bare loop"),
            Self::Celery { pool, size } => write!(f, "Celery, {pool} {size}"),
        }
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Worker(worker) => worker.pid(),
            Self::Group(leader) => leader.id().expect("it has not been waited for"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Self::Group(_) = self {
            let _unless_it_has_ended = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        }
    }
}
