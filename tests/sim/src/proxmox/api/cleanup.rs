//! What a node does once a VM's process has exited. It is no task, and no call shows it.

use std::{sync::Arc, time::Duration};

use crate::proxmox::{Sim, error::Result, task::Task};

const PATIENCE: Duration = Duration::from_secs(60);

/// Starts the cleanup, unless it takes no time.
pub fn after_stop(task: &Task) {
    let (sim, id) = (task.sim.clone(), task.vm.id);
    let turn = sim.controls.tasks.checkpoint("cleanup");
    if !turn.is_instant() || !sim.options.cleanup_delay.is_zero() {
        tokio::spawn(async move {
            tokio::time::sleep(sim.options.cleanup_delay).await;
            let _only_a_delay = turn.wait().await;
            clean_up(sim, id).await
        });
    }
}

/// It takes a VM that runs for one that has yet to exit, and waits for that with the lock held.
async fn clean_up(sim: Arc<Sim>, id: u32) -> Result {
    let _lock = sim.lock_file(id, PATIENCE).await?;
    if sim.cluster().vms.get(&id).is_some_and(|vm| vm.is_running()) {
        tokio::time::sleep(3 * sim.options.lock_timeout).await;
        let _only_a_delay = sim.controls.tasks.checkpoint("cleanup:locked").wait().await;
    }
    Ok(())
}
