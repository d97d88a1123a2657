//! Where to look for the effect of a write, and for how long.

use std::time::Duration;

use vmjobs_engine::{Call, Completion, Fault, Sent};
use vmjobs_schemas::{Code, Failure};

use crate::dynamix::{
    client::{Client, Extras},
    model::{CREATED_BY, Compute, Summary},
    step::{Step, Write},
};

/// A call that has returned, and is yet to be read back. The platform gives no task handle.
pub fn reading_back() -> Sent {
    Sent::Task("read-back".into())
}

/// A disk that has grown, though the guest sees that only after a restart.
pub fn grown_offline(boot: bool) -> Sent {
    let path = if boot { "disks.boot.size" } else { "disks" };
    Sent::Done(Completion { staged: Some(path.into()), ..Completion::default() })
}

pub fn require_free(compute: &Summary) -> Result<(), Fault> {
    compute.busy().map_or(Ok(()), |reason| Err(Fault::Busy(Failure::new(Code::Busy, reason), None)))
}

/// The resource group in which a write makes a compute, if it does.
pub fn group_of_new_compute(write: &Write) -> Option<u64> {
    match write {
        Write::Create { rg_id } | Write::Clone { rg_id, .. } => Some(*rg_id),
        _ => None,
    }
}

/// Whether a new compute is the one that a step was to make, from nothing or from its own compute.
pub fn is_made_by(step: &Step, new: &Summary, call: &Call<'_>) -> bool {
    match step.compute {
        0 => new.desc == format!("{CREATED_BY}{}", call.marker),
        source => new.clone_reference == source,
    }
}

/// How long the write may go on running after its connection has dropped.
pub fn time_limit(client: &Client, write: &Write) -> Duration {
    let copies_a_disk = matches!(write, Write::Create { .. } | Write::Clone { .. } | Write::Redeploy { .. });
    if copies_a_disk { client.call_limit * 2 } else { client.call_limit }
}

/// The step's compute, with only those extras that the step touches.
pub async fn compute_of(client: &Client, step: &Step) -> Result<Compute, Fault> {
    let extras = Extras {
        forwards: matches!(step.write, Write::AddForward { .. } | Write::DeleteForward { .. }),
        pci_devices: matches!(step.write, Write::PciDevice { .. }),
    };
    client.get(step.compute, extras).await
}

pub async fn named_like_the_job(
    client: &Client,
    group: u64,
    call: &Call<'_>,
) -> Result<Option<Summary>, Fault> {
    Ok(client.find(call.vm).await?.into_iter().find(|compute| compute.rg_id == group))
}

pub async fn undeleted(client: &Client, id: u64, permanently: bool) -> Result<Option<Summary>, Fault> {
    Ok(client.find(&id.to_string()).await?.pop().filter(|compute| permanently || !compute.is_in_bin()))
}
