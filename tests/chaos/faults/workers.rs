//! Workers die or hang, or one more joins with something wrong.

use anyhow::ensure;
use tokio::time::sleep;
use vmjobs_sim::proxmox::TOKEN;
use vmjobs_tests::{
    servers::{Proxy, Redis},
    site::{Site, Worker},
    wait::poll,
};

use super::{LATENESS_MS, Saboteur};
use crate::workload::{BURST, TARGET};

const IS_OUT: &str = "this worker cannot use the target";

impl Saboteur<'_> {
    /// Gives the worker's id.
    pub(super) async fn kill(&mut self) -> String {
        let mut workers = self.rig.workers.lock().await;
        let chosen = self.dice.usize(..workers.len());
        let mut victim = workers.remove(chosen);
        let id = victim.id.clone();
        victim.assert_alive();
        victim.kill().await;
        workers.push(self.rig.site.launch().await);
        id
    }

    /// A worker that is stopped just before it sends makes a late request of its own when it goes on.
    pub(super) async fn freeze(&mut self) {
        let workers = self.rig.workers.lock().await;
        let victim = &workers[self.dice.usize(..workers.len())];
        victim.freeze();
        sleep(self.rig.lease + self.length(LATENESS_MS)).await;
        victim.thaw();
    }

    pub(super) async fn roll(&self) {
        let mut workers = self.rig.workers.lock().await;
        for _ in 0..workers.len() {
            workers.push(self.rig.site.launch().await);
            let exit = workers.remove(0).terminate().await;
            assert!(exit.success(), "on SIGTERM a worker ended with {exit}");
        }
    }

    /// It starts with a revoked token, and later gets the right one.
    pub(super) async fn stale_credential(&self) -> anyhow::Result<usize> {
        let mut site = self.other_site();
        let token = site.file("token", "jobs@pve!worker=revoked");
        site.config["targets"][TARGET].as_table_mut().expect("a target is a table").remove("token");
        site.set(&format!("targets.{TARGET}.token_file"), token.display().to_string());
        let worker = self.rig.site.launch_as(&site).await;
        self.goes_on_without(&worker, IS_OUT).await;
        site.file("token", TOKEN);
        come_back_and_leave(worker).await
    }

    /// Its route to the platform goes while it has jobs, and comes back.
    pub(super) async fn bad_route(&self) -> anyhow::Result<usize> {
        let (mut site, route) = (self.other_site(), Proxy::start(&self.rig.sim.url()).await);
        site.set(&format!("targets.{TARGET}.url"), route.url());
        let worker = self.rig.site.launch_as(&site).await;
        worker.ready().await;
        self.ledger.see_jobs_end(1).await;
        route.refuse();
        self.goes_on_without(&worker, IS_OUT).await;
        route.resume();
        come_back_and_leave(worker).await
    }

    pub(super) async fn wrong_redis(&self) -> anyhow::Result<usize> {
        let (mut site, elsewhere) = (self.other_site(), Redis::start().await);
        site.set("redis_url", elsewhere.url());
        let worker = self.rig.site.launch_as(&site).await;
        self.goes_on_without(&worker, "at work on another Redis").await;
        ensure!(!worker.is_ready().await, "{} is ready on another Redis", worker.id);
        let jobs: Vec<String> = elsewhere.query(&["KEYS", &format!("{}:job:*", self.rig.namespace)]).await?;
        ensure!(jobs.is_empty(), "{} has put {} jobs in another Redis", worker.id, jobs.len());
        worker.kill().await;
        Ok(1)
    }

    /// The stage's settings, to change for one worker.
    fn other_site(&self) -> Site {
        let mut site = Site::on("", "", "");
        site.config = self.rig.site.config.clone();
        site
    }

    /// Waits until the worker has logged `complaint`, and the others have then done a burst.
    async fn goes_on_without(&self, worker: &Worker, complaint: &str) {
        poll(async || worker.log().contains(complaint).then_some(())).await;
        self.ledger.see_jobs_end(BURST).await;
    }
}

async fn come_back_and_leave(worker: Worker) -> anyhow::Result<usize> {
    worker.logged("this worker can use the target again").await;
    let exit = worker.terminate().await;
    ensure!(exit.success(), "on SIGTERM a worker ended with {exit}");
    Ok(1)
}
