//! A compute in the engine's terms.

use serde_json::json;
use vmjobs_engine::{Snapshot, View};
use vmjobs_schemas::Resource;

use super::{
    fields,
    model::{Compute, Interface, Summary},
};

/// The platform says that something waits for a restart, and not what. So this path is no field's, and no job
/// restarts a compute for what another has staged.
const UNKNOWN_FIELD: &str = "need_reboot";

pub fn view(compute: &Compute) -> View {
    let mut resource = resource(&compute.summary);
    resource.details.extend(compute.details.clone());
    resource.details.extend(compute.boot_disk().map(|disk| ("boot_disk_id".into(), disk.id.into())));

    let mut view = View::new(resource, fields::state(compute));
    view.derived = vec![
        "dynamix.name",
        "dynamix.driver",
        "dynamix.without_boot_disk",
        "dynamix.sep_id",
        "dynamix.storage_policy_id",
        "dynamix.networks.*.address",
    ];
    let mut oldest_first: Vec<_> = compute.snap_sets.iter().collect();
    oldest_first.sort_by_key(|set| set.timestamp);
    view.snapshots = oldest_first.iter().map(|set| Snapshot::new(&set.label, true)).collect();
    view.staged.extend((compute.needs_reboot() == Some(true)).then(|| UNKNOWN_FIELD.into()));
    view.busy = compute.summary.busy();
    let gets_one =
        |nic: &Interface| !nic.ip_address.is_empty() || matches!(&*nic.net_type, "VINS" | "EXTNET");
    view.no_address = (!compute.summary.interfaces.iter().any(gets_one))
        .then(|| "the compute is in no network in which the platform gives it an address".into());
    view
}

pub fn resource(compute: &Summary) -> Resource {
    let addresses = compute.interfaces.iter().map(|nic| nic.ip_address.clone());
    let details = [
        ("rg_id", json!(compute.rg_id)),
        ("status", json!(compute.status)),
        ("tech_status", json!(compute.tech_status)),
    ];
    Resource {
        id: compute.id.to_string(),
        uid: Some(compute.uid()),
        name: Some(compute.name.clone()),
        // The tenant API does not say which host a compute is on.
        node: None,
        power: Some(compute.power()),
        addresses: addresses.filter(|address| !address.is_empty()).collect(),
        details: details.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        ..Resource::default()
    }
}
