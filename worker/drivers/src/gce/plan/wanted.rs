//! An instance's JSON as a spec would have it. Whatever is already as asked stays exactly as it is, so
//! that the two can be compared field by field. Disks and the machine type are dealt with elsewhere.

use std::{collections::BTreeSet, sync::LazyLock};

use serde::Serialize;
use serde_json::{Map, Value, json};
use vmjobs_schemas::{Failure, Patch, VmSpec, spec::gce::GceSpec};

use super::nics;
use crate::gce::{
    instance::{JOB_LABEL, compact, fields, items, metadata, metadata_items, overlay, text},
    place::Place,
    version::is_set,
};

const MAX_LABELS: usize = 64;
const MAX_METADATA_BYTES: usize = 512_000;

pub fn block(spec: &VmSpec) -> &GceSpec {
    static EMPTY: LazyLock<GceSpec> = LazyLock::new(GceSpec::default);
    spec.gce.as_ref().unwrap_or(&EMPTY)
}

pub fn instance(before: &Value, spec: &VmSpec, place: &Place) -> Result<Value, Failure> {
    let (gce, mut raw) = (block(spec), fields(before));
    set(&mut raw, "description", spec.description.as_ref(), Value::Null);
    set(&mut raw, "canIpForward", gce.can_ip_forward, false.into());
    set(&mut raw, "deletionProtection", gce.deletion_protection, false.into());
    set(&mut raw, "postKeyRevocationActionType", gce.post_key_revocation_action_type.as_ref(), Value::Null);
    set(
        &mut raw,
        "localSsdEncryptionMode",
        Patch::observed(gce.local_ssd_encryption_mode.as_ref()),
        Value::Null,
    );
    set(&mut raw, "eraseWindowsVssSignature", Patch::observed(gce.erase_windows_vss_signature), Value::Null);
    // `Automatic` clears it, and reads back as nothing.
    let automatic =
        gce.min_cpu_platform.value().is_some_and(|platform| platform.eq_ignore_ascii_case("automatic"));
    set(
        &mut raw,
        "minCpuPlatform",
        if automatic { Patch::Null } else { gce.min_cpu_platform.as_ref() },
        Value::Null,
    );
    let reservation = gce.reservation_affinity.as_ref().map(|asked| {
        let values = (!asked.values.is_empty()).then_some(&asked.values);
        compact(json!({"consumeReservationType": asked.consume_reservation_type, "key": asked.key, "values": values}))
    });
    let any = json!({"consumeReservationType": "ANY_RESERVATION"});
    set(
        &mut raw,
        "reservationAffinity",
        reservation,
        if before["reservationAffinity"].is_null() { Value::Null } else { any },
    );

    let parts = [
        ("labels", labels(before, spec)?),
        ("metadata", with_metadata(before, spec)?),
        ("tags", tags(before, gce)),
        ("scheduling", scheduling(before, spec)),
        ("serviceAccounts", service_accounts(before, gce)),
        ("partnerMetadata", partner_metadata(before, gce)),
        ("shieldedVmConfig", shielded(before, gce)),
        ("networkInterfaces", nics::wanted(before, spec, place)?),
    ];
    for (name, value) in parts {
        set(&mut raw, name, Patch::Value(value), Value::Null);
    }
    Ok(raw.into())
}

/// Applies one field of a spec. Google shows an unset field as missing, empty or false, which all count as alike.
fn set<T: Serialize>(object: &mut Map<String, Value>, name: &str, asked: Patch<T>, default: Value) {
    let value = match asked {
        Patch::Absent => return,
        Patch::Null => default,
        Patch::Value(value) => json!(value),
    };
    if is_set(&value) || object.get(name).is_some_and(is_set) {
        object.insert(name.into(), value);
    }
}

/// Like [`set`], for a flag that is on unless it is set to false.
fn set_flag(object: &mut Map<String, Value>, name: &str, asked: Patch<&bool>, default: bool) {
    if !asked.is_absent() {
        object.insert(name.into(), asked.value().map_or(default, |flag| **flag).into());
    }
}

fn labels(before: &Value, spec: &VmSpec) -> Result<Value, Failure> {
    let fits = |text: &str| {
        text.chars().count() <= 63
            && text.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase() || c == '-' || c == '_')
    };
    for (key, value) in &spec.labels {
        let valid = value
            .value()
            .is_none_or(|value| key.starts_with(char::is_alphabetic) && fits(key) && fits(value));
        if key == JOB_LABEL || !valid {
            let why = if valid {
                "is kept by vmjobs itself"
            } else {
                "keys and values have up to 63 lower-case letters, digits, `-` and `_`, and a key starts with a letter"
            };
            return Err(Failure::invalid(format_args!("labels.{key}"), why));
        }
    }
    let labels = overlay(fields(&before["labels"]), &fields(&json!(spec.labels)));
    if labels.len() > MAX_LABELS {
        return Err(Failure::invalid("labels", format_args!("an instance has at most {MAX_LABELS}")));
    }
    Ok(labels.into())
}

/// `cloud_init` is the metadata keys `user-data` and `ssh-keys`.
fn with_metadata(before: &Value, spec: &VmSpec) -> Result<Value, Failure> {
    let (held, init) = (metadata(before), &spec.cloud_init);
    let mut changes = fields(&json!(block(spec).metadata));
    let ssh_keys = match (init.field(|init| &init.user), init.field(|init| &init.ssh_keys)) {
        (Patch::Absent, Patch::Absent) => Patch::Absent,
        (Patch::Absent | Patch::Null, Patch::Null) => Patch::Null,
        (Patch::Value(user), keys @ (Patch::Value(_) | Patch::Null)) => {
            let held: Vec<_> = held
                .get("ssh-keys")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .lines()
                .map(String::from)
                .collect();
            let own = keys.value().into_iter().copied().flatten().map(|key| format!("{user}:{}", key.trim()));
            let lines: Vec<_> = held
                .iter()
                .filter(|line| !line.starts_with(&format!("{user}:")))
                .cloned()
                .chain(own)
                .collect();
            match lines.iter().collect::<BTreeSet<_>>() {
                same if same == held.iter().collect() => Patch::Absent,
                none if none.is_empty() => Patch::Null,
                _ => Patch::Value(lines.join("\n")),
            }
        }
        _ => return Err(Failure::invalid("cloud_init", "on GCE, `user` and `ssh_keys` go together")),
    };
    let user_data = init.field(|init| &init.user_data).map(|data| data.expose().to_owned());
    for (key, value) in [("ssh-keys", ssh_keys), ("user-data", user_data)] {
        if !value.is_absent() && changes.insert(key.into(), json!(value)).is_some() {
            return Err(Failure::invalid(format_args!("gce.metadata.{key}"), "`cloud_init` sets this too"));
        }
    }
    let wanted = overlay(held.clone(), &changes);
    if wanted == held {
        return Ok(before["metadata"].clone());
    }
    if wanted.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum::<usize>()
        > MAX_METADATA_BYTES
    {
        return Err(Failure::invalid("gce.metadata", "an instance's metadata has at most 512 kB in all"));
    }
    Ok(json!({"items": metadata_items(wanted)}))
}

fn set_of(list: &Value) -> BTreeSet<&str> {
    items(list).iter().filter_map(Value::as_str).collect()
}

fn tags(before: &Value, gce: &GceSpec) -> Value {
    let asked = json!(gce.tags);
    let same = gce.tags.is_absent() || set_of(&asked) == set_of(&before["tags"]["items"]);
    if same { before["tags"].clone() } else { json!({"items": set_of(&asked)}) }
}

fn scheduling(before: &Value, spec: &VmSpec) -> Value {
    let (asked, mut held) = (&block(spec).scheduling, fields(&before["scheduling"]));
    set(&mut held, "provisioningModel", asked.field(|it| &it.provisioning_model), "STANDARD".into());
    let spot = held.get("provisioningModel").is_some_and(|model| model == "SPOT");
    set(&mut held, "preemptible", asked.field(|it| &it.preemptible), spot.into());
    // An instance that Google may stop neither migrates nor restarts.
    let interruptible = spot || held.get("preemptible").is_some_and(|flag| flag == true);
    set(
        &mut held,
        "onHostMaintenance",
        asked.field(|it| &it.on_host_maintenance),
        if interruptible { "TERMINATE" } else { "MIGRATE" }.into(),
    );
    set_flag(&mut held, "automaticRestart", spec.autostart.as_ref(), !interruptible);
    set(
        &mut held,
        "instanceTerminationAction",
        asked.field(|it| &it.instance_termination_action),
        Value::Null,
    );
    set(&mut held, "minNodeCpus", asked.field(|it| &it.min_node_cpus), Value::Null);
    set(&mut held, "maintenanceInterval", asked.field(|it| &it.maintenance_interval), Value::Null);
    set(
        &mut held,
        "maintenanceFreezeDurationHours",
        asked.field(|it| &it.maintenance_freeze_duration_hours),
        Value::Null,
    );
    set(&mut held, "protectionTier", asked.field(|it| &it.protection_tier), Value::Null);
    compact(held.into())
}

fn service_accounts(before: &Value, gce: &GceSpec) -> Value {
    let held = &before["serviceAccounts"];
    let asked = match &gce.service_account {
        Patch::Absent => return held.clone(),
        Patch::Null => return Value::Null,
        Patch::Value(asked) => asked,
    };
    let url = |scope: &str| {
        if scope.contains('/') { scope.into() } else { format!("https://www.googleapis.com/auth/{scope}") }
    };
    let scopes = match &asked.scopes {
        Some(scopes) => scopes.iter().map(|scope| url(scope)).collect(),
        None if held[0].is_null() => json!([url("cloud-platform")]),
        None => held[0]["scopes"].clone(),
    };
    let same = text(&held[0], "email") == asked.email && set_of(&held[0]["scopes"]) == set_of(&scopes);
    if same { held.clone() } else { json!([{"email": asked.email, "scopes": set_of(&scopes)}]) }
}

fn partner_metadata(before: &Value, gce: &GceSpec) -> Value {
    let namespace = |(name, entries): (&String, &Patch<Map<String, Value>>)| {
        (name.clone(), entries.value().map_or(Value::Null, |entries| compact(json!({"entries": entries}))))
    };
    overlay(fields(&before["partnerMetadata"]), &gce.partner_metadata.iter().map(namespace).collect()).into()
}

fn shielded(before: &Value, gce: &GceSpec) -> Value {
    let (asked, mut held) = (&gce.shielded_vm_config, fields(&before["shieldedVmConfig"]));
    set_flag(&mut held, "enableSecureBoot", asked.field(|it| &it.enable_secure_boot), false);
    set_flag(&mut held, "enableVtpm", asked.field(|it| &it.enable_vtpm), true);
    set_flag(&mut held, "enableIntegrityMonitoring", asked.field(|it| &it.enable_integrity_monitoring), true);
    held.into()
}
