//! How many calls a simple update costs a large Proxmox cluster. This one runs on the simulator.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use vmjobs_sim::{LoggedRequest, proxmox};

use super::drain::VMS;
use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{Figure, Target::AtMost, interleaved, judge},
    platform::Platform,
    trial::{Rig, Trial},
};

const JOBS: u32 = 500;

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let logs = interleaved(options.rounds, &[JOBS], async |jobs| requests(rig, jobs).await).await?;
    let each = |is_counted: fn(&&LoggedRequest) -> bool| {
        Figure::of(&logs[0], |log| log.iter().filter(is_counted).count() as f64 / f64::from(JOBS))
    };
    judge([
        ("calls for a simple update, on 2,000 VMs", each(|_| true), AtMost(5.0)),
        ("listings among them", each(|request| !request.path.contains("/qemu/")), AtMost(0.0)),
    ]);
    Ok(())
}

/// The requests of `jobs` updates by name, after one that has let the worker learn the names.
async fn requests(rig: Rig<'_>, jobs: u32) -> anyhow::Result<Vec<LoggedRequest>> {
    let sim = proxmox::start(proxmox::Options { vms: VMS, nodes: 8, ..Default::default() }).await?;
    let mut trial = Trial::new(rig, Platform::start(0, |_| Duration::ZERO)?).await?;
    trial.site.set("targets.lab.url", sim.url()).set("targets.lab.token", proxmox::TOKEN);
    let worker = trial.site.worker().await;
    for numbers in [1..=1, 2..=jobs + 1] {
        sim.controls.requests.clear();
        let update = |number| {
            let (key, vm) = (format!("order-{number}"), format!("web-{number}"));
            json!({"key": key, "target": "lab", "vm": vm, "action": "update", "spec": {"cpu": {"cores": 4}}})
        };
        trial.submit(Vmjobs, numbers.clone().map(update)).await?;
        trial.results(*numbers.end()).await;
    }
    ensure!(sim.controls.requests.writes().len() == jobs as usize, "not every job made one write");
    worker.kill().await;
    trial.clear().await?;
    Ok(sim.controls.requests.all())
}
