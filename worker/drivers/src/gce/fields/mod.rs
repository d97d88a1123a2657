//! A spec's fields on an instance. Each file has both directions of its fields: `show` and `apply`.
//!
//! `apply` leaves whatever is already as asked exactly as it is, however Google spells it. So the instance as it
//! is and as it is wanted can be compared field by field, and are equal exactly when nothing is left to write.

pub mod account;
pub mod disks;
mod general;
pub mod hardware;
pub mod login;
pub mod machine;
pub mod metadata;
pub mod nics;
mod scheduling;
mod shielded;
mod values;

use vmjobs_schemas::{Failure, VmSpec, spec::gce::GceSpec};

pub use self::values::text;
use super::{model::Instance, place::Place, seen::Related};

/// A spec that plans no change.
pub fn state(instance: &Instance, related: &Related, place: &Place) -> VmSpec {
    let (mut state, mut gce) = (VmSpec::default(), GceSpec::default());
    machine::show(instance, related, &mut state, &mut gce);
    disks::show(instance, related, &mut state, &mut gce);
    nics::show(instance, related, place, &mut state, &mut gce);
    general::show(instance, &mut state, &mut gce);
    shielded::show(&instance.shielded_vm_config, &mut state, &mut gce);
    hardware::show(instance, place, &mut gce);
    scheduling::show(&instance.scheduling, &mut state, &mut gce);
    account::show(instance, &mut gce);
    VmSpec { gce: Some(gce), ..state }
}

/// See [`View::derived`](vmjobs_engine::View::derived).
pub fn derived(instance: &Instance) -> Vec<&'static str> {
    let of_type = ["cpu", "memory"];
    let of_shielding = ["firmware", "tpm"];
    let of_disks = ["gce.disks.*.source", "gce.disks.*.multi_writer", "gce.disks.*.kms_key_name"];
    let of_nics = ["nics.*.network", "nics.*.model", "gce.nics.*.network_ip", "gce.nics.*.external_ipv6"];
    let fixed = [
        "gce.hostname",
        "gce.scratch_disks",
        "gce.confidential_instance_type",
        "gce.local_ssd_encryption_mode",
        "gce.erase_windows_vss_signature",
    ];
    [&of_type[..], &of_shielding, &of_disks, &of_nics, &fixed, &scheduling::derived(instance)].concat()
}

/// The instance as the spec would have it, but for its disks. `held` is none if it is made from nothing.
pub fn wanted(
    held: Option<&Instance>,
    spec: &VmSpec,
    related: &Related,
    place: &Place,
) -> Result<Instance, Failure> {
    values::require_project_ids(spec)?;
    let mut instance = held.cloned().unwrap_or_default();
    machine::apply(spec, related, place, &mut instance)?;
    nics::apply(spec, related, place, held.is_none(), &mut instance.network_interfaces)?;
    nics::require_free_addresses(held, &instance, related)?;
    general::apply(spec, &mut instance)?;
    shielded::apply(spec, held.is_none(), &mut instance.shielded_vm_config)?;
    metadata::apply(spec, related, &mut instance)?;
    let could_migrate = instance.can_migrate();
    hardware::apply(spec, place, &mut instance);
    scheduling::apply(spec, could_migrate, &mut instance)?;
    account::apply(spec, related, &mut instance)?;
    Ok(instance)
}
