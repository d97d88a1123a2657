//! The fields of a spec. Each file shows its fields in a state, and plans the writes that set them.
//!
//! A state plans no change, so what a spec could not say is left out of it, and a set as a whole. In each set,
//! removals are planned before additions.

mod access;
mod cloud_init;
mod devices;
mod disks;
mod identity;
mod labels;
mod limits;
mod networks;
mod options;
mod origin;
mod placement;
mod size;
mod values;

use vmjobs_schemas::{Failure, VmSpec, spec::dynamix::DynamixSpec};

pub use self::{
    access::revoke_all_but,
    cloud_init::{require_own_login, unseen as unseen_user_data},
    disks::{may_need_policy, size_gb as disk_gb},
    identity::{disable, enable, wanted_power},
    origin::{NewCompute, boot_image, refuse_what_is_fixed},
    placement::pin,
    values::{block, image_id},
};
use super::{draft::Draft, model::Compute};

/// All that the compute holds, apart from its power.
pub fn state(compute: &Compute) -> VmSpec {
    let (mut state, mut block) = (VmSpec::default(), DynamixSpec::default());
    access::show(compute, &mut block);
    devices::show(compute, &mut state, &mut block);
    disks::show(compute, &mut state, &mut block);
    identity::show(compute, &mut state, &mut block);
    labels::show(compute, &mut state);
    networks::show(compute, &mut block);
    options::show(compute, &mut state, &mut block);
    origin::show(compute, &mut state, &mut block);
    placement::show(compute, &mut block);
    size::show(compute, &mut state);
    VmSpec { dynamix: Some(block), ..state }
}

/// Plans the changes that a guest does not notice.
pub fn settings(draft: &mut Draft, spec: &VmSpec) -> Result<(), Failure> {
    identity::name_and_description(draft, spec);
    options::autostart(draft, spec)?;
    devices::boot_order(draft, spec)?;
    placement::affinity(draft, block(spec))?;
    labels::plan(draft, spec)?;
    access::plan(draft, block(spec));
    Ok(())
}

/// Plans the changes that a guest notices, some of which need it stopped.
pub fn hardware(draft: &mut Draft, spec: &VmSpec, force_resize: bool) -> Result<(), Failure> {
    let block = block(spec);
    identity::resource_group(draft, block);
    size::plan(draft, spec, force_resize)?;
    options::hardware(draft, block)?;
    options::custom_fields(draft, block);
    disks::plan(draft, spec)?;
    networks::plan(draft, block)?;
    devices::pci(draft, block)?;
    devices::cd(draft, block);
    Ok(())
}
