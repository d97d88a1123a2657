//! Reading a compute, and whatever else the job's ops need.

use vmjobs_engine::{Fault, Locator, Needs, lives_on};
use vmjobs_schemas::{Code, Failure};

use super::{
    client::{Client, Extras},
    fields,
    model::{Compute, Policies, Summary, as_id},
};

/// What the platform showed.
#[derive(Clone, Default)]
pub struct Seen {
    pub compute: Option<Compute>,
    /// If there is none: those of that name or id in the recycle bin.
    pub binned: Vec<Summary>,
    /// The one of those that is to be restored.
    pub deleted: Option<Compute>,
    /// What a clone copies.
    pub source: Option<Compute>,
    /// Why the boot disk cannot be made from the image that was asked for.
    pub image_flaw: Option<String>,
    pub policies: Policies,
    /// Whether the job means this very compute, and not just one of its name.
    pub is_certain: bool,
}

pub async fn read(client: &Client, vm: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
    let subject = vm.pin.map_or(vm.name, |pin| &pin.id);
    let (binned, live): (Vec<_>, Vec<_>) =
        client.find(subject).await?.into_iter().partition(Summary::is_in_bin);
    // A compute in the bin still exists for a job that deletes it for good.
    let purges = live.is_empty() && needs.deletion.is_some_and(|deletion| deletion.permanently);
    let compute = only(client, subject, if purges { &binned } else { &live }).await?;
    let is_certain = needs.is_certain || as_id(vm.name).is_some();
    let mut seen = Seen { compute, is_certain, ..Seen::default() };

    let mut image = needs.boot_disk.and_then(|disk| disk.image.parse().ok());
    if seen.compute.is_none() {
        if let Some(deletion) = needs.deletion {
            require_absence(client, vm, needs, deletion.permanently).await?;
        }
        if needs.undelete {
            seen.deleted = only(client, subject, &binned).await?;
        }
        seen.binned = binned;
        match needs.new_vm.map(|new| (new.spec.vm(), new.source)) {
            Some((_, Some(source))) => seen.source = read_source(client, source.vm).await?,
            Some((spec, None)) => image = fields::boot_image(spec).ok().flatten(),
            None => {}
        }
    }
    if let Some(image) = image {
        seen.image_flaw = client.image_flaw(image).await?;
    }
    let makes_disk = match &seen.compute {
        Some(compute) => needs.spec.is_some_and(|spec| fields::may_need_policy(compute, spec.vm())),
        None => needs.new_vm.is_some(),
    };
    if makes_disk || needs.boot_disk.is_some() {
        seen.policies = client.policies().await?;
    }
    Ok(seen)
}

/// A delete that finds no compute must not succeed if that has only been renamed, moved or hidden.
async fn require_absence(
    client: &Client,
    vm: &Locator<'_>,
    needs: &Needs<'_>,
    permanently: bool,
) -> Result<(), Fault> {
    let survivor = async |id: &str| -> Result<Option<Summary>, Fault> {
        let found = if as_id(id).is_some() { client.find_anywhere(id).await? } else { Vec::new() };
        Ok(found.into_iter().find(|compute| permanently || !compute.is_in_bin()))
    };
    if let Some((uid, id)) = needs.deleted_uid.and_then(|uid| Some((uid, uid.split_once('-')?.0)))
        && let Some(compute) = survivor(id).await?.filter(|compute| compute.uid() == uid)
    {
        return Err(lives_on(format_args!("{} in group {}", compute.name, compute.rg_id)).into());
    }
    if let Some(Summary { id, rg_id, .. }) = survivor(vm.pin.map_or(vm.name, |pin| &pin.id)).await? {
        let message = format!("compute {id} is in resource group {rg_id}, which is not the target's");
        return Err(Failure::new(Code::PermissionDenied, message).into());
    }
    // A job that has seen its compute has shown that the login can.
    for group in client.groups.iter().filter(|_| vm.pin.is_none()) {
        client.require_group(*group).await?;
    }
    Ok(())
}

async fn read_source(client: &Client, from: &str) -> Result<Option<Compute>, Fault> {
    let mut found = client.find(from).await?;
    found.retain(|compute| !compute.is_in_bin());
    only(client, from, &found).await
}

/// All that is known of the one compute that was `found`, if there is one.
async fn only(client: &Client, subject: &str, found: &[Summary]) -> Result<Option<Compute>, Fault> {
    match found {
        [] => Ok(None),
        [compute] => client.get(compute.id, Extras::ALL).await.map(Some),
        several => {
            let ids: Vec<_> =
                several.iter().map(|compute| format!("{} in group {}", compute.id, compute.rg_id)).collect();
            let message = format!("{subject} names the computes {}; give an id", ids.join(" and "));
            Err(Failure::new(Code::AmbiguousVm, message).into())
        }
    }
}
