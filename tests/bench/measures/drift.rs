//! What `vmjobs diff` costs a large Proxmox cluster. This one runs on the simulator.

use std::time::Duration;

use anyhow::ensure;
use vmjobs_sim::proxmox;
use vmjobs_tests::site::program;

use super::drain::VMS;
use crate::{
    Options,
    figures::{Figure, Target::AtMost, interleaved, judge},
    platform::Platform,
    trial::{Rig, Trial},
};

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let rounds = interleaved(options.rounds, &[VMS], async |vms| calls(rig, vms).await).await?;
    judge([(
        "calls for each of 2,000 VMs in a diff of their export",
        Figure::of(&rounds[0], |each| *each),
        AtMost(3.0),
    )]);
    Ok(())
}

async fn calls(rig: Rig<'_>, vms: u32) -> anyhow::Result<f64> {
    let sim = proxmox::start(proxmox::Options { vms, nodes: 8, ..Default::default() }).await?;
    let mut trial = Trial::new(rig, Platform::start(0, |_| Duration::ZERO)?).await?;
    trial.site.set("targets.lab.url", sim.url()).set("targets.lab.token", proxmox::TOKEN);
    let (worker, folder) = (trial.site.worker().await, trial.site.folder().join("fleet"));
    for command in [&["export", "lab", "--dir"][..], &["diff"]] {
        sim.controls.requests.clear();
        let output = program("vmjobs")
            .env("VMJOBS_URL", &worker.url)
            .env("NO_PROXY", "*")
            .args(command)
            .arg(&folder)
            .output()
            .await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    worker.kill().await;
    trial.clear().await?;
    Ok(sim.controls.requests.all().len() as f64 / f64::from(vms))
}
