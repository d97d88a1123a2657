//! Taking each NIC from how it is to how it is wanted.

use serde_json::json;

use super::draft::Draft;
use crate::gce::{
    fields::nics::ephemeral_loss,
    model::{AliasIpRange, Nic, parse},
    step::{Edit, Write},
};

/// A NIC that moves gets its new ranges only afterwards.
pub fn live(draft: &mut Draft<'_>, held: &Nic, wanted: &Nic) {
    let name = &held.name;
    // Google will not remove and add ranges in one call.
    let mut kept = held.alias_ip_ranges.clone();
    kept.retain(|range| wanted.alias_ip_ranges.contains(range));
    if kept != held.alias_ip_ranges {
        draft.push(set_ranges(name, &kept), format!("remove alias ranges from {name}"));
    }
    if held.addressing() == wanted.addressing() {
        add_ranges(draft, held, wanted);
    }
    if held.stack_type != wanted.stack_type {
        let edit = Edit::Nic { name: name.clone(), changes: parse(&json!({"stackType": wanted.stack_type})) };
        draft.push(Write::edit(edit), format!("set the stack type of {name}"));
    }
    let (old, new) = (held.access_configs.first(), wanted.access_configs.first());
    if let Some(old) = old.filter(|_| old != new) {
        let write = Write::DeleteAccessConfig { nic: name.clone(), name: old.name.clone() };
        let lost = ephemeral_loss(held, &draft.related);
        draft.push(write, format!("remove the external address of {name}")).unseen.extend(lost);
    }
    if let Some(new) = new.filter(|_| old != new) {
        let write = Write::AddAccessConfig { nic: name.clone(), config: json!(new) };
        draft.push(write, format!("give {name} an external address"));
    }
}

pub fn stopped(draft: &mut Draft<'_>, held: &Nic, wanted: &Nic) {
    if held.addressing() != wanted.addressing() {
        let edit = Edit::Nic { name: held.name.clone(), changes: parse(&json!(wanted.addressing())) };
        draft.push(Write::edit(edit), format!("move {}", held.name));
        add_ranges(draft, held, wanted);
    }
}

fn add_ranges(draft: &mut Draft<'_>, held: &Nic, wanted: &Nic) {
    if wanted.alias_ip_ranges.iter().any(|range| !held.alias_ip_ranges.contains(range)) {
        draft.push(
            set_ranges(&held.name, &wanted.alias_ip_ranges),
            format!("add alias ranges to {}", held.name),
        );
    }
}

fn set_ranges(nic: &str, ranges: &[AliasIpRange]) -> Write {
    Write::edit(Edit::Nic { name: nic.into(), changes: parse(&json!({"aliasIpRanges": ranges})) })
}
