//! Measures vmjobs beside a bare loop and Celery, on private servers, and prints Markdown tables.

mod contenders;
mod figures;
mod measures;
mod platform;
mod trial;
mod usage;
#[path = "../worker_view.rs"]
mod worker_view;

use clap::{Parser, ValueEnum, builder::RangedU64ValueParser, value_parser};
use vmjobs_tests::servers::{Broker, Redis};

use crate::trial::Rig;

/// The worker's, so that the bare loop has no handicap.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures vmjobs beside a bare loop and Celery. Figures are medians, with the range of the rounds.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    measures: Vec<Measure>,
    /// How often each figure is taken
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: usize,
    /// The jobs in a round of draining; Celery gets a fifth as many
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(1000..))]
    jobs: u32,
    /// The sizes that `backlog` compares
    #[arg(long, value_delimiter = ',', default_value = "10000,100000,1000000")]
    backlogs: Vec<u32>,
    /// The jobs in the batch of `longest-script`
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1000..))]
    batch: u32,
    #[arg(long, hide = true)]
    be_the_bare_loop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Measure {
    /// Speed, latency, CPU and memory, beside the bare loop and Celery
    Rivals,
    /// The cost of `appendfsync always`, and of a three-node broker
    Durability,
    /// How fast one worker admits jobs
    Admission,
    /// From one worker to eight
    Scaling,
    /// Memory with 10,000 jobs in flight, and how soon a task's end is noticed
    SlowTasks,
    /// Memory and probes, with one worker at all of its limits
    Limits,
    /// Calls to Proxmox VE for one update
    Calls,
    /// Calls to Proxmox VE for a diff of 2,000 VMs
    Drift,
    /// Listing jobs, as more are retained
    Listing,
    /// The longest that one script keeps Redis, when something happens to a whole batch
    LongestScript,
    /// The cost of a job as the backlog grows, and Redis's memory for a result
    Backlog,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.be_the_bare_loop {
        return contenders::bare::serve().await;
    }
    let (broker, redis) = tokio::join!(Broker::start(), Redis::start());
    let rig = Rig { brokers: &[broker], redis: &redis };
    let chosen = if options.measures.is_empty() { Measure::value_variants() } else { &options.measures };
    let run = async {
        for measure in chosen {
            println!("\n## {measure:?}");
            match measure {
                Measure::Rivals => measures::rivals::measure(rig, &options).await?,
                Measure::Durability => measures::durability::measure(rig, &options).await?,
                Measure::Admission => measures::admission::measure(rig, &options).await?,
                Measure::Scaling => measures::scaling::measure(rig, &options).await?,
                Measure::SlowTasks => measures::slow_tasks::measure(rig, &options).await?,
                Measure::Limits => measures::limits::measure(rig, &options).await?,
                Measure::Calls => measures::calls::measure(rig, &options).await?,
                Measure::Drift => measures::drift::measure(rig, &options).await?,
                Measure::Listing => measures::listing::measure(rig).await?,
                Measure::LongestScript => measures::longest_script::measure(rig, &options).await?,
                Measure::Backlog => measures::backlog::measure(rig, &options).await?,
            }
        }
        Ok(())
    };
    // Celery has a process group of its own, which Ctrl-C does not reach: dropping the run ends it.
    tokio::select! {
        ended = run => ended,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}
