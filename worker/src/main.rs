use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use vmjobs_worker::{
    commands::{self, Exit},
    config::Config,
};

/// The system's allocator takes a quarter of a busy worker's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Applies VM change jobs to hypervisors.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 all went well, 1 a job or a check failed, \
                                 2 bad usage or input, 3 a service was unreachable."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Take jobs from RabbitMQ and run them, until SIGTERM. SIGHUP reloads the configuration
    Run(Settings),
    /// Try each service, credential and privilege, and report on each
    Check(Settings),
    /// Run jobs here and now, with no broker and no Redis. If the configuration names a Redis, only dry runs and reads
    Apply {
        #[command(flatten)]
        settings: Settings,
        /// Files of jobs, in YAML, JSON or JSON Lines; - is standard input
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
        /// Print one event a line
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct Settings {
    /// The configuration file
    #[arg(long, short, env = "VMJOBS_CONFIG", value_name = "FILE")]
    config: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Cli::parse().command;
    let (Command::Run(settings) | Command::Check(settings) | Command::Apply { settings, .. }) = &command;
    let exit = async {
        let config = Config::load(&settings.config)?;
        match &command {
            Command::Run(_) => commands::run(config, &settings.config).await,
            Command::Check(_) => commands::check(config).await,
            Command::Apply { files, dry_run, json, .. } => {
                commands::apply(config, files, *dry_run, *json).await
            }
        }
    };
    let exit = exit.await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::BadInput
    });
    ExitCode::from(exit as u8)
}
