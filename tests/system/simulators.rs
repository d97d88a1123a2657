//! Each driver as a user first meets it: its simulator's printed table, `check`, its example job and `vms`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use vmjobs_tests::{
    needs::repository,
    site::{Site, program},
};

use super::lab::assert_succeeded;

async fn example_runs_on(platform: &str) {
    let mut simulator = program("vmjobs-sim").arg(platform).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(simulator.stdout.take().unwrap());
    // The table is written in one piece, so it is all in the buffer once any of it is.
    let mut table = vec![0; printed.fill_buf().await.unwrap().len()];
    printed.read_exact(&mut table).await.unwrap();
    let site = Site::new(&String::from_utf8(table).unwrap());

    let check =
        program("vmjobs-worker").arg("check").arg("--config").arg(site.config_file()).output().await.unwrap();
    assert!(check.status.success(), "{check:?}");

    let example = std::fs::read(repository().join(format!("docs/examples/{platform}.yaml"))).unwrap();
    let (worker, plain) = tokio::join!(site.worker(), site.plain());
    let jobs = vmjobs_tests::conformance::jobs_in(&example);
    for job in &jobs {
        assert_succeeded(&plain.run(serde_json::to_value(job).unwrap()).await);
    }

    let listed = program("vmjobs").args(["vms", "lab", "--url", &worker.url]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&listed.stdout).contains(jobs[0].subject()), "{listed:?}");
}

#[tokio::test]
async fn proxmox() {
    example_runs_on("proxmox").await;
}

#[tokio::test]
async fn kubevirt() {
    example_runs_on("kubevirt").await;
}

#[tokio::test]
async fn rancher() {
    example_runs_on("rancher").await;
}

#[tokio::test]
async fn dynamix() {
    example_runs_on("dynamix").await;
}

#[tokio::test]
async fn gce() {
    example_runs_on("gce").await;
}
