//! Runs jobs through real workers and real servers while breaking all of them, and judges what happened.
//!
//! ```text
//! workload ─▶ client ─▶ RabbitMQ ─▶ workers ─▶ simulator ─▶ effects ─┐
//!                ▲         faults strike all of these                ├─▶ history ─▶ judge
//!                └───────────────── events ──────────────────────────┘
//! ```

mod client;
mod evidence;
mod faults;
mod fleet;
mod history;
mod judge;
mod kind;
mod ledger;
mod plan;
mod report;
mod resumption;
mod rig;
mod stage;
#[path = "../worker_view.rs"]
mod worker_view;
mod workload;

use std::{path::PathBuf, process::ExitCode, thread, time::Duration};

use clap::Parser;
use vmjobs_sim::parse_duration;

use crate::{
    plan::{Plan, Stage},
    report::{Report, Summary},
};

/// Breaks workers, servers and a simulated Proxmox VE while jobs run, and checks the promises.
#[derive(Parser)]
#[command(
    after_help = "Exit status: 0 every promise was kept, 1 one was not or a fault never struck, 2 bad usage."
)]
struct Options {
    /// At least this many jobs, shared out among the stages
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
    /// The stages, which run side by side on servers of their own [default: all but `mixed`]
    #[arg(long, visible_alias = "stage", value_enum, value_delimiter = ',')]
    stages: Vec<Stage>,
    /// Where a stage that fails leaves its findings, its history and the workers' logs
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir())]
    evidence: PathBuf,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let stages = if options.stages.is_empty() { Stage::whole_run() } else { options.stages.clone() };
    println!("seed {seed}");
    // A runtime each, so that one stage's judging cannot make another's late requests later still.
    let run = |stage: Stage| -> Option<Report> {
        let mut plan = Plan::new(stage, &stages, options.jobs, options.faults, seed);
        plan.time_limit = options.time_limit;
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        let report = runtime.block_on(stage::run(plan, options.lease, &options.evidence));
        match &report {
            Ok(report) => println!("\n{report}"),
            Err(error) => println!("\n== {stage} could not be run: {error:#}"),
        }
        report.ok()
    };
    let summary = Summary(thread::scope(|scope| {
        let threads: Vec<_> = stages.iter().map(|stage| (*stage, scope.spawn(|| run(*stage)))).collect();
        threads.into_iter().map(|(stage, thread)| (stage, thread.join().ok().flatten())).collect()
    }));
    print!("{summary}");
    if summary.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
