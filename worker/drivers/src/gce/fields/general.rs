//! The description, labels, network tags, reservations, and the switches that need no more than a line.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::gce::{self, GceSpec},
};

use super::values::{block, set, shown, switch, text};
use crate::gce::model::{Instance, JOB_LABEL, ReservationAffinity};

const MOST_LABELS: usize = 64;

pub fn show(instance: &Instance, state: &mut VmSpec, gce: &mut GceSpec) {
    state.description = shown(&instance.description);
    state.labels = instance.own_labels().into_iter().map(|(key, value)| (key, value.into())).collect();
    gce.tags = instance.tags.items.clone().unwrap_or_default().into();
    gce.deletion_protection = instance.deletion_protection.unwrap_or_default().into();
    gce.can_ip_forward = instance.can_ip_forward.unwrap_or_default().into();
    gce.local_ssd_encryption_mode = text(&instance.local_ssd_encryption_mode);
    gce.post_key_revocation_action_type = shown(&instance.post_key_revocation_action_type);
    gce.erase_windows_vss_signature = instance.erase_windows_vss_signature;

    let reservation = &instance.reservation_affinity;
    gce.reservation_affinity = shown(&reservation.consume_reservation_type).map(|consume_reservation_type| {
        gce::ReservationAffinity {
            consume_reservation_type,
            key: text(&reservation.key),
            values: reservation.values.clone(),
        }
    });
}

pub fn apply(spec: &VmSpec, instance: &mut Instance) -> Result<(), Failure> {
    let gce = block(spec);
    set(&mut instance.description, spec.description.as_ref(), "");
    switch(&mut instance.deletion_protection, gce.deletion_protection);
    switch(&mut instance.can_ip_forward, gce.can_ip_forward);
    set(&mut instance.local_ssd_encryption_mode, Patch::observed(gce.local_ssd_encryption_mode.as_ref()), "");
    set(&mut instance.post_key_revocation_action_type, gce.post_key_revocation_action_type.as_ref(), "");
    switch(&mut instance.erase_windows_vss_signature, Patch::observed(gce.erase_windows_vss_signature));

    let tags: BTreeSet<_> = gce.tags.value().into_iter().flatten().collect();
    if !gce.tags.is_absent() && tags != instance.tags.items.iter().flatten().collect() {
        instance.tags = Vec::from_iter(tags.into_iter().cloned()).into();
    }
    reserve(&gce.reservation_affinity, &mut instance.reservation_affinity);
    label(&spec.labels, &mut instance.labels)
}

fn reserve(asked: &Patch<gce::ReservationAffinity>, held: &mut ReservationAffinity) {
    let (kind, key, values) = match asked {
        Patch::Absent => return,
        Patch::Null if held.consume_reservation_type.is_empty() => return,
        Patch::Null => ("ANY_RESERVATION", None, Vec::new()),
        Patch::Value(asked) => (&*asked.consume_reservation_type, asked.key.clone(), asked.values.clone()),
    };
    (held.consume_reservation_type, held.key, held.values) = (kind.into(), key.unwrap_or_default(), values);
}

fn label(
    asked: &BTreeMap<String, Patch<String>>,
    held: &mut BTreeMap<String, String>,
) -> Result<(), Failure> {
    const RULE: &str = "keys and values have up to 63 lower-case letters, digits, `-` and `_`, and a key starts with a letter";
    let fits = |text: &str| {
        text.chars().count() <= 63
            && text.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase() || c == '-' || c == '_')
    };
    for (key, value) in asked {
        let refuse = |why| Err(Failure::invalid(format_args!("spec.labels.{key}"), why));
        match value.value() {
            _ if key == JOB_LABEL => return refuse("is kept by vmjobs itself"),
            None => held.remove(key),
            Some(value) if key.starts_with(char::is_alphabetic) && fits(key) && fits(value) => {
                held.insert(key.clone(), value.clone())
            }
            Some(_) => return refuse(RULE),
        };
    }
    if held.len() > MOST_LABELS {
        return Err(Failure::invalid("spec.labels", format_args!("an instance has at most {MOST_LABELS}")));
    }
    Ok(())
}
