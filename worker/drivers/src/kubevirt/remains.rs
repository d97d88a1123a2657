//! Clearing up after a job that has failed. KubeVirt leaves what it had begun to make, and goes on retrying.
//!
//! What is to go is chosen from a fresh read just before it is sent, so that nothing goes which has been put to use.

use vmjobs_engine::{Call, Fault};

use super::api::{CLAIM, DATA_VOLUME, RESTORE, VM};
use super::fields::disks::detach;
use super::model::{DataVolume, Operation};
use super::read::{other_users, run_state};
use super::step::Remains;
use crate::kube::{Client, Kind, Write};

/// KubeVirt puts this on each claim and DataVolume that a restore makes.
const MADE_BY: &str = "restore.kubevirt.io/name";

/// The writes that remove what is left. Each names a uid or a version, so a repeat does nothing.
pub async fn writes(client: &Client, remains: &Remains, vm: &str) -> Result<Vec<Write>, Fault> {
    match remains {
        Remains::Restore { name, claims } => of_restore(client, name, claims).await,
        Remains::NewDisks { volumes } => of_new_disks(client, vm, volumes).await,
    }
}

pub async fn remove(client: &Client, writes: &[Write], call: &Call<'_>) -> Result<(), Fault> {
    for write in writes {
        match write.send(client, call).await {
            // A job that has failed does not plan again, but it does try a step again.
            Err(Fault::Stale(failure)) => return Err(Fault::Transient(failure)),
            sent => sent?,
        }
    }
    Ok(())
}

async fn of_restore(client: &Client, restore: &str, claims: &[String]) -> Result<Vec<Write>, Fault> {
    // A clone's restore outlives it for a moment, and would make its claims again.
    let mut writes =
        Vec::from_iter(living(client, &RESTORE, restore).await?.map(|it| Write::delete(RESTORE, &it)));
    let used = other_users(client, "").await?;
    for claim in claims {
        if used.contains_key(claim) {
            continue;
        }
        for kind in [DATA_VOLUME, CLAIM] {
            let found = living(client, &kind, claim).await?;
            let made =
                found.filter(|it| it.metadata.annotations.get(MADE_BY).is_some_and(|by| by == restore));
            writes.extend(made.map(|it| Write::delete(kind, &it)));
        }
    }
    Ok(writes)
}

async fn living(client: &Client, kind: &Kind, name: &str) -> Result<Option<Operation>, Fault> {
    Ok(client.get_as::<Operation>(kind, name).await?.filter(|it| !it.metadata.is_deleting()))
}

/// The VM would never start again while it has a disk that cannot be filled.
async fn of_new_disks(client: &Client, vm: &str, volumes: &[String]) -> Result<Vec<Write>, Fault> {
    let Some(vm) = run_state(client, vm).await? else { return Ok(Vec::new()) };
    let (mut object, mut writes) = (vm.object.clone(), Vec::new());
    for name in volumes {
        let found = client.get_as::<DataVolume>(&DATA_VOLUME, name).await?;
        if found.as_ref().is_some_and(DataVolume::is_provisioned) {
            continue;
        }
        for disk in vm.template().volumes.iter().filter(|it| it.claim_name() == Some(name.as_str())) {
            detach(&mut object, &vm, &disk.name);
        }
        let own = found.filter(|it| it.metadata.goes_with(vm.uid()) && !it.metadata.is_deleting());
        writes.extend(own.map(|it| Write::delete(DATA_VOLUME, &it)));
    }
    // First, since KubeVirt makes a DataVolume anew for as long as it has the template.
    if object != vm.object {
        writes.insert(0, Write::patch(VM, &vm.object, &object, "changed"));
    }
    Ok(writes)
}
