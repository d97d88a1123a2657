//! Runs jobs through real workers and real servers while breaking all of them, and judges what happened.
//!
//! ```text
//! workload ─▶ client ─▶ RabbitMQ ─▶ workers ─▶ simulator ─▶ effects ─┐
//!                ▲         faults strike all of these                ├─▶ history ─▶ judge
//!                └───────────────── events ──────────────────────────┘
//! ```

mod client;
mod faults;
mod history;
mod judge;
mod plan;
mod recovery;
mod report;
mod rig;
mod stage;
#[path = "../worker_view.rs"]
mod worker_view;
mod workload;

use std::{panic::resume_unwind, path::PathBuf, process::ExitCode, thread, time::Duration};

use clap::Parser;
use vmjobs_sim::parse_duration;

use crate::plan::{Plan, Stage};

/// Breaks workers, servers and a simulated Proxmox VE while jobs run, and checks the promises.
#[derive(Parser)]
#[command(after_help = "Exit status: 0 every promise was kept, 1 one was not, 2 bad usage.")]
struct Options {
    /// At least this many jobs, over the stages `single` and `replicated`; `flush` adds a fiftieth
    #[arg(long, default_value_t = 2000)]
    jobs: usize,
    /// At least this many faults, shared out likewise. A stage has each of its kinds at least once
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// Decides the jobs and the order of the faults, though not how they fall in time [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Spread the faults over this time at most, and then stop even if there have been too few jobs or faults
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
    /// The workers' lease; `settle` is 3s more. A busy machine needs a longer one
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    lease: Duration,
    /// The stages, which run side by side on servers of their own
    #[arg(long, value_enum, value_delimiter = ',', default_value = "single,replicated,flush")]
    stages: Vec<Stage>,
    /// Where a stage that breaks a promise leaves its history and the workers' logs
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    evidence: PathBuf,
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    // A runtime each, so that one stage's judging cannot make another's late requests later still.
    let run = |stage| -> anyhow::Result<bool> {
        let plan =
            Plan { time_limit: options.time_limit, ..Plan::new(stage, options.jobs, options.faults, seed) };
        let report =
            tokio::runtime::Runtime::new()?.block_on(stage::run(plan, options.lease, &options.evidence))?;
        println!("\n{report}");
        Ok(report.verdict.violations.is_empty())
    };
    let kept = thread::scope(|scope| {
        let stages: Vec<_> = options.stages.iter().map(|stage| scope.spawn(|| run(*stage))).collect();
        let ended = stages.into_iter().map(|stage| stage.join().unwrap_or_else(|panic| resume_unwind(panic)));
        ended.collect::<anyhow::Result<Vec<_>>>()
    })?;
    Ok(if kept.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
