//! The `vmjobs` command. Each subcommand has a file.

mod batch;
mod completions;
mod dead;
mod diff;
mod events;
mod exit;
mod export;
mod history;
mod import;
mod job;
mod jobs;
mod nodes;
mod output;
mod schedules;
mod schema;
mod selection;
mod selector;
mod service;
mod source;
mod submit;
mod table;
mod targets;
mod undo;
mod validate;
mod vm;
mod vms;
mod workers;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};
use vmjobs_schemas::{Action, BatchId, Key};

use crate::{
    exit::{Exit, Failure},
    service::Service,
};

/// Submit VM change jobs, follow their results, and see and fix what is happening.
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
    /// Power a VM on
    Start(vm::Options),
    /// Shut a VM down
    Stop(vm::ShutdownOptions),
    /// Shut a VM down, and start it again
    Reboot(vm::ShutdownOptions),
    /// Restart a VM without asking its guest
    Reset(vm::Options),
    /// Print a VM's state
    Read(vm::Read),
    /// Change some fields of a VM
    Set(vm::Set),
    /// Write a job file for each VM, to keep and to edit
    Export(export::Options),
    /// Write such files for the VMs in the output of `terraform show -json`
    Import(import::Options),
    /// Print where VMs differ from their files; this makes no job
    Diff(diff::Options),
    /// Check job files, without a broker
    Validate(validate::Options),
    /// Print events as they happen
    Events(events::Options),
    /// List jobs, newest first
    Jobs(jobs::Options),
    /// Show a job, its timeline, and why it is waiting
    Show(job::Show),
    /// Cancel jobs; one that is running ends between two steps
    Cancel(job::Keys),
    /// Give jobs up at once and free their slots; one that has begun to write ends in doubt
    Abandon(job::Keys),
    /// Run jobs that did not succeed again, in the order of their first submission
    Retry(job::Retry),
    /// Settle jobs that are in doubt, so that their VMs' other jobs run
    Resolve(job::Resolve),
    /// Take back what a job has changed
    Undo {
        key: Key,
        #[command(flatten)]
        options: undo::Options,
    },
    /// Show what has happened to a VM, through vmjobs and outside it
    History(history::Options),
    /// List schedules, with their last and their next firing
    Schedules(output::Format),
    /// List targets, with their health, backlog and slots
    Targets(output::Format),
    /// List workers, with their version, state and targets
    Workers(output::Format),
    /// Pause, resume or forget a target, or lift its throttle
    #[command(subcommand)]
    Target(targets::Command),
    /// List the nodes of a target, with their capacity and what is allocated
    Nodes(nodes::Options),
    /// Cordon, uncordon or drain a node
    #[command(subcommand)]
    Node(nodes::Command),
    /// List the VMs of a target
    Vms(vms::Options),
    /// Follow, resume, cancel or undo a batch
    #[command(subcommand)]
    Batch(BatchCommand),
    /// List or replay messages that could not be read as jobs
    #[command(subcommand)]
    Dead(dead::Command),
    /// Print the JSON Schema of a job
    Schema(schema::Options),
    /// Print a script that completes this command in a shell
    Completions(completions::Options),
}

#[derive(Subcommand)]
enum BatchCommand {
    #[command(flatten)]
    Operate(batch::Command),
    /// Cancel the rest of a batch, and take back what it has changed
    Undo {
        id: BatchId,
        #[command(flatten)]
        options: undo::Options,
    },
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

    run(command, &service).await.unwrap_or_else(Failure::report).into()
}

async fn run(command: Command, service: &Service) -> Result<Exit, Failure> {
    match command {
        Command::Submit(options) => submit::run(&options, service).await,
        Command::Start(options) => vm::act(Action::Start, &options, service).await,
        Command::Stop(options) => vm::shut_down(Action::Stop, &options, service).await,
        Command::Reboot(options) => vm::shut_down(Action::Reboot, &options, service).await,
        Command::Reset(options) => vm::act(Action::Reset, &options, service).await,
        Command::Read(options) => vm::read(&options, service).await,
        Command::Set(options) => vm::set(&options, service).await,
        Command::Export(options) => export::run(&options, &service.api()?).await,
        Command::Import(options) => import::run(&options, &service.api()?).await,
        Command::Diff(options) => diff::run(&options, service).await,
        Command::Validate(options) => validate::run(&options),
        Command::Events(options) => events::run(&options, service).await,
        Command::Jobs(options) => jobs::run(&options, &service.api()?).await,
        Command::Show(options) => job::show(&options, &service.api()?).await,
        Command::Cancel(options) => job::end("cancel", &options, &service.api()?).await,
        Command::Abandon(options) => job::end("abandon", &options, &service.api()?).await,
        Command::Retry(options) => job::retry(&options, &service.api()?).await,
        Command::Resolve(options) => job::resolve(&options, &service.api()?).await,
        Command::Targets(format) => targets::list(format, &service.api()?).await,
        Command::Workers(format) => workers::list(format, &service.api()?).await,
        Command::Target(command) => targets::run(&command, &service.api()?).await,
        Command::Nodes(options) => nodes::list(&options, &service.api()?).await,
        Command::Node(command) => nodes::run(&command, service).await,
        Command::Vms(options) => vms::run(&options, &service.api()?).await,
        Command::Batch(BatchCommand::Operate(command)) => batch::run(&command, &service.api()?).await,
        Command::Batch(BatchCommand::Undo { id, options }) => undo::batch(&id, &options, service).await,
        Command::Undo { key, options } => undo::job(&key, &options, service).await,
        Command::History(options) => history::run(&options, &service.api()?).await,
        Command::Schedules(format) => schedules::list(format, &service.api()?).await,
        Command::Dead(command) => dead::run(command, &service.api()?).await,
        Command::Schema(options) => schema::run(&options),
        Command::Completions(options) => completions::run(&options, Arguments::command()),
    }
}
