//! The `vmjobs` command. Each subcommand has a file.

mod events;
mod exit;
mod output;
mod schema;
mod service;
mod submit;
mod validate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::service::Service;

/// Submit VM change jobs and follow their results.
#[derive(Parser)]
#[command(
    name = "vmjobs",
    version,
    after_help = "Exit status: 0 all succeeded, 1 a job did not, 2 bad usage or input, 3 a service was unreachable."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    service: Service,
}

#[derive(Subcommand)]
enum Command {
    /// Submit the jobs in some files, in order
    Submit(submit::Options),
    /// Check job files, without a broker
    Validate(validate::Options),
    /// Print events as they happen
    Events(events::Options),
    /// Print the JSON Schema of a job
    Schema(schema::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { command, service } = Arguments::parse();
    // The library's warnings are what tells a person why nothing is happening.
    let warnings =
        fmt::layer().without_time().with_target(false).with_ansi(false).with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(warnings)
        .with(Targets::new().with_target("vmjobs", Level::WARN))
        .init();

    let ended = match command {
        Command::Submit(options) => submit::run(options, &service).await,
        Command::Validate(options) => validate::run(&options),
        Command::Events(options) => events::run(&options, &service).await,
        Command::Schema(options) => schema::run(&options),
    };
    ended.unwrap_or_else(exit::Failure::report).into()
}
