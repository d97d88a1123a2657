//! Taking an instance to a spec: first what Google does live, then what needs a stop.

use serde_json::json;
use vmjobs_engine::changes;
use vmjobs_schemas::{Failure, VmSpec};

use super::{disks, draft::Draft, nics};
use crate::{
    common::merge_patch,
    gce::{
        fields::{self, hardware, login, machine, metadata},
        model::{Instance, difference},
        step::{Edit, Write},
    },
};

pub fn configure(draft: &mut Draft<'_>, spec: &VmSpec) -> Result<(), Failure> {
    let held = draft.instance.clone();
    let wanted = fields::wanted(Some(&held), spec, &draft.related, draft.place)?;
    hardware::require_as_made(spec, &held, &wanted)?;
    live(draft, &held, &wanted);
    disks::configure(draft, spec)?;
    draft.while_stopped(|draft| {
        let before = fields::state(&draft.instance, &draft.related, draft.place);
        stopped(draft, &held, &wanted);
        causes(spec, &before, &fields::state(&draft.instance, &draft.related, draft.place))
    });
    Ok(())
}

/// The fields that differ between two states, less those that only follow from what the spec names.
fn causes(spec: &VmSpec, before: &VmSpec, after: &VmSpec) -> Vec<String> {
    let spec = json!(spec);
    let paths = changes(before, after).into_iter().map(|change| change.path);
    let (named, others): (Vec<_>, Vec<_>) =
        paths.partition(|path| spec.pointer(&format!("/{}", path.replace('.', "/"))).is_some());
    if named.is_empty() { others } else { named }
}

fn live(draft: &mut Draft<'_>, held: &Instance, wanted: &Instance) {
    let refreshed = |instance: &Instance| Instance {
        description: instance.description.clone(),
        can_ip_forward: instance.can_ip_forward,
        ..Instance::default()
    };
    let changes = difference(&refreshed(held), &refreshed(wanted));
    if !changes.is_empty() {
        draft.push(Write::edit(Edit::Live(changes)), "update live");
    }
    if held.metadata != wanted.metadata {
        let (old, new) = (held.metadata.entries(), wanted.metadata.entries());
        let keys_left = login::keys_left(&old, &new, &draft.related.project_metadata);
        let planned = draft.push(Write::edit(Edit::Metadata(difference(&old, &new))), "set metadata");
        (planned.unseen, planned.keys_left) = (metadata::hidden_changes(held, wanted), keys_left);
    }
    if held.partner_metadata != wanted.partner_metadata {
        let edit = Edit::PartnerMetadata(merge_patch(
            &json!(held.partner_metadata),
            &json!(wanted.partner_metadata),
        ));
        draft.push(Write::edit(edit), "set partner metadata").unseen =
            metadata::hidden_partner_changes(held, wanted);
    }
    if held.tags != wanted.tags {
        draft.push(Write::edit(Edit::Tags(json!(wanted.tags.items))), "set network tags");
    }
    if held.labels != wanted.labels {
        draft.push(Write::edit(Edit::Labels(difference(&held.labels, &wanted.labels))), "set labels");
    }
    for (held, wanted) in held.network_interfaces.iter().zip(&wanted.network_interfaces) {
        nics::live(draft, held, wanted);
    }
    for (these, but_not, attached) in [(held, wanted, false), (wanted, held, true)] {
        for policy in
            these.resource_policies.iter().filter(|policy| !but_not.resource_policies.contains(policy))
        {
            let summary =
                format!("{} the resource policy {}", if attached { "add" } else { "remove" }, policy.name());
            draft.push(Write::SetResourcePolicy { policy: policy.to_string(), attached }, summary);
        }
    }
    if held.deletion_protection != wanted.deletion_protection {
        let protected = wanted.deletion_protection == Some(true);
        draft.push(Write::SetDeletionProtection { protected }, "set deletion protection");
    }
}

fn stopped(draft: &mut Draft<'_>, held: &Instance, wanted: &Instance) {
    // GPUs go before the machine type that cannot have them, and come after the scheduling that they need.
    let set_gpus = |draft: &mut Draft<'_>, is_due: bool| {
        if is_due && held.guest_accelerators != wanted.guest_accelerators {
            draft.push(
                Write::SetAccelerators { accelerators: json!(wanted.guest_accelerators) },
                "set the GPUs",
            );
        }
    };
    set_gpus(draft, wanted.guest_accelerators.is_empty());
    set_machine(draft, held, wanted);
    if held.service_accounts != wanted.service_accounts {
        let account = json!(wanted.service_accounts.first().cloned().unwrap_or_default());
        draft.push(Write::SetServiceAccount { account }, "set the service account");
    }
    if held.shielded_vm_config != wanted.shielded_vm_config {
        let write = Write::SetShieldedVmConfig { config: json!(wanted.shielded_vm_config) };
        draft.push(write, "set the Shielded VM options");
    }
    if held.scheduling != wanted.scheduling {
        draft.push(
            Write::edit(Edit::Scheduling(difference(&held.scheduling, &wanted.scheduling))),
            "set scheduling",
        );
    }
    set_gpus(draft, !wanted.guest_accelerators.is_empty());
    let restarted = |instance: &Instance| Instance {
        advanced_machine_features: instance.advanced_machine_features.clone(),
        reservation_affinity: instance.reservation_affinity.clone(),
        post_key_revocation_action_type: instance.post_key_revocation_action_type.clone(),
        ..Instance::default()
    };
    let changes = difference(&restarted(held), &restarted(wanted));
    if !changes.is_empty() {
        draft.push(Write::edit(Edit::Stopped(changes)), "update while stopped");
    }
    for (held, wanted) in held.network_interfaces.iter().zip(&wanted.network_interfaces) {
        nics::stopped(draft, held, wanted);
    }
}

fn set_machine(draft: &mut Draft<'_>, held: &Instance, wanted: &Instance) {
    let (old, new) = (machine::min_cpu_platform(held), machine::min_cpu_platform(wanted));
    let has_new_type = held.machine_type != wanted.machine_type;
    // The old platform may not suit the new type, nor the new platform the old type.
    if old != new && !old.is_empty() && (has_new_type || new.is_empty()) {
        draft.push(
            Write::SetMinCpuPlatform { platform: machine::AUTOMATIC.into() },
            "clear the minimum CPU platform",
        );
    }
    if has_new_type {
        let name = wanted.machine_type.name();
        draft.push(Write::SetMachineType { name: name.into() }, format!("set the machine type to {name}"));
    }
    if old != new && !new.is_empty() {
        draft.push(Write::SetMinCpuPlatform { platform: new.into() }, "set the minimum CPU platform");
    }
}
