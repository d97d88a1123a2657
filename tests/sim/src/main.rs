//! The `vmjobs-sim` command.

use std::{io::Write, process::ExitCode};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use vmjobs_sim::{dynamix, gce, kubevirt, proxmox, rancher};

/// Simulates a platform that vmjobs drives, until interrupted.
///
/// Standard output gets a comment with the URL, then a target table for a worker's configuration.
#[derive(Parser)]
#[command(name = "vmjobs-sim", version)]
enum Platform {
    /// A Proxmox VE cluster
    Proxmox(proxmox::Options),
    /// A KubeVirt cluster
    Kubevirt(kubevirt::Options),
    /// Rancher's management cluster
    Rancher(rancher::Options),
    /// A Basis Dynamix controller
    Dynamix(dynamix::Options),
    /// A zone of Google Compute Engine
    Gce(gce::Options),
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
        Platform::Kubevirt(options) => {
            let sim = kubevirt::start(options).await?;
            serve(&sim.url(), &sim.target_table("lab")).await?;
        }
        Platform::Rancher(options) => {
            let sim = rancher::start(options).await?;
            serve(&sim.url(), &sim.target_table("lab")).await?;
        }
        Platform::Dynamix(options) => {
            let sim = dynamix::start(options).await?;
            serve(&sim.server.url(), &sim.target_table("lab")).await?;
        }
        Platform::Gce(options) => {
            let sim = gce::start(options).await?;
            serve(&sim.server.url(), &sim.target_table("lab")).await?;
        }
    }
    Ok(())
}

/// Says how to connect, and waits for SIGINT or SIGTERM.
async fn serve(url: &str, target_table: &str) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // In one write, so that whoever sees the first line has the rest.
    std::io::stdout().write_all(format!("# Listening on {url}\n{target_table}").as_bytes())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
