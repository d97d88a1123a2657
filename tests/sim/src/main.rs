//! The `vmjobs-sim` command.

use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use vmjobs_sim::proxmox;

/// Simulates a platform that vmjobs drives, until interrupted.
///
/// Standard output gets a comment with the URL, then a target table for a worker's configuration.
#[derive(Parser)]
#[command(name = "vmjobs-sim", version)]
enum Platform {
    /// A Proxmox VE cluster
    Proxmox(proxmox::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Platform::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

async fn run(platform: Platform) -> anyhow::Result<()> {
    match platform {
        Platform::Proxmox(options) => {
            let sim = proxmox::start(options).await?;
            serve(&sim.url(), &sim.target_table("lab")).await?;
            sim.violations().iter().for_each(|violation| eprintln!("against the API schema: {violation}"));
        }
    }
    Ok(())
}

/// Says how to connect, and waits for SIGINT or SIGTERM.
async fn serve(url: &str, target_table: &str) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    print!("# Listening on {url}\n{target_table}");
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
