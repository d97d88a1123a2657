//! Which version of the API an op writes through.
//!
//! Neither version is a superset of the other, and each ignores the other's fields without a word.
//! Since `update` and `setScheduling` delete what their body leaves out, the wrong version loses settings.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::Failure;

use super::model::Instance;

/// A version of the Compute Engine API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    /// The stable API.
    #[default]
    V1,
    /// The beta API.
    Beta,
}

impl Version {
    /// As it stands in a URL.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::Beta => "beta",
        }
    }
}

/// Something that only one version knows.
#[derive(Debug)]
pub struct Feature {
    /// The version.
    pub version: Version,
    /// Its path in an Instance. `*` is every element of a list.
    pub path: &'static str,
    /// Its path in a spec, if a spec can set it.
    pub field: Option<&'static str>,
    /// If both versions have the field: the values that only this one has.
    pub values: &'static [&'static str],
    /// Beta shows it on every instance, and only a beta method of its own writes it. So only an update counts.
    pub only_to_update: bool,
}

const fn beta(path: &'static str) -> Feature {
    Feature { version: Version::Beta, path, field: None, values: &[], only_to_update: false }
}

const fn v1(path: &'static str) -> Feature {
    Feature { version: Version::V1, ..beta(path) }
}

impl Feature {
    const fn set_by(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }

    const fn with_values(self, values: &'static [&'static str]) -> Self {
        Self { values, ..self }
    }

    const fn only_to_update(self) -> Self {
        Self { only_to_update: true, ..self }
    }

    fn name(&self) -> &'static str {
        self.field.unwrap_or(self.path)
    }

    fn uses<'a>(&self, instance: &'a Value) -> Vec<&'a Value> {
        let mut found = expand(instance, self.path);
        found.retain(|value| {
            is_set(value) && (self.values.is_empty() || self.values.iter().any(|only| value == only))
        });
        found
    }
}

/// Every part of an Instance that can be written, and that one version lacks.
pub const FEATURES: &[Feature] = &[
    beta("postKeyRevocationActionType").set_by("gce.post_key_revocation_action_type"),
    beta("partnerMetadata").set_by("gce.partner_metadata"),
    beta("eraseWindowsVssSignature").set_by("gce.erase_windows_vss_signature"),
    beta("scheduling.maintenanceInterval").set_by("gce.scheduling.maintenance_interval"),
    beta("scheduling.maintenanceFreezeDurationHours")
        .set_by("gce.scheduling.maintenance_freeze_duration_hours"),
    beta("disks.*.initializeParams.multiWriter").set_by("gce.disks.*.multi_writer"),
    beta("disks.*.initializeParams.guestOsFeatures"),
    beta("disks.*.initializeParams.sourceInstantSnapshot"),
    beta("networkInterfaces.*.aliasIpRanges.*.candidateSubnetworkRangeNames")
        .set_by("gce.nics.*.alias_ip_ranges.*.candidate_subnetwork_range_names"),
    beta("networkInterfaces.*.aliasIpv6Ranges.*.candidateSubnetworkRangeNames"),
    beta("localSsdEncryptionMode").with_values(&["CMEK_ENCRYPTION"]).set_by("gce.local_ssd_encryption_mode"),
    beta("reservationAffinity.consumeReservationType")
        .with_values(&[
            "ANY_RESERVATION_THEN_FAIL",
            "SPECIFIC_THEN_ANY_RESERVATION",
            "SPECIFIC_THEN_NO_RESERVATION",
        ])
        .set_by("gce.reservation_affinity.consume_reservation_type"),
    beta("shieldedVmConfig").only_to_update().set_by("gce.shielded_vm_config"),
    beta("shieldedVmIntegrityPolicy").only_to_update(),
    v1("scheduling.protectionTier").set_by("gce.scheduling.protection_tier"),
    v1("networkInterfaces.*.accessConfigs.*.ipCollection").set_by("gce.nics.*.access_config.ip_collection"),
    v1("networkInterfaces.*.ipv6AccessConfigs.*.ipCollection"),
    v1("confidentialInstanceConfig.confidentialParavisorConfig"),
];

/// An op's version, and the field that called for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// The version.
    pub version: Version,
    /// None if v1 was chosen only because nothing needs beta.
    pub because: Option<String>,
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.version.name())?;
        self.because.iter().try_for_each(|field| write!(formatter, ", for {field}"))
    }
}

/// The version for a write that leaves the instance's fields alone.
pub(super) fn in_use(instance: &Instance) -> Choice {
    choose(Some(instance), instance, &[]).unwrap_or_default()
}

/// Chooses the version that takes an instance from `before` (none for a new one) to `after`.
///
/// `rewritten` holds the paths of the parts that are sent whole; `""` is the entire instance.
pub(super) fn choose(
    before: Option<&Instance>,
    after: &Instance,
    rewritten: &[&str],
) -> Result<Choice, Failure> {
    // The table is in the terms of Google's discovery documents, against which it is tested.
    let (before, after) = (&json!(before), &json!(after));
    let in_use = |feature: &&Feature| !feature.only_to_update && !feature.uses(before).is_empty();
    let written = |feature: &&Feature| {
        let carried = in_use(feature) && rewritten.iter().any(|part| feature.path.starts_with(part));
        let counts = !(feature.only_to_update && before.is_null());
        carried || counts && feature.uses(before) != feature.uses(after)
    };
    let of = |version| FEATURES.iter().filter(move |feature| feature.version == version);
    let feature = match (of(Version::Beta).find(written), of(Version::V1).find(written)) {
        (Some(beta), Some(v1)) => {
            let why = format!(
                "is only in the beta API and {} is only in v1, and this job would have to write both",
                v1.name()
            );
            let path = beta.field.map_or_else(|| beta.path.into(), |field| format!("spec.{field}"));
            return Err(Failure::unsupported(path, why));
        }
        (beta, v1) => beta.or(v1).or_else(|| of(Version::Beta).find(in_use)),
    };
    Ok(feature.map_or_else(Choice::default, |feature| Choice {
        version: feature.version,
        because: Some(feature.name().into()),
    }))
}

/// Adds to a beta reading of an instance the fields that only a v1 reading shows.
pub(super) fn complete(beta: &mut Value, v1: &Value) {
    for feature in FEATURES.iter().filter(|feature| feature.version == Version::V1) {
        copy(beta, v1, feature.path);
    }
}

fn copy(to: &mut Value, from: &Value, path: &str) {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match (to, from) {
        (Value::Array(to), Value::Array(from)) => {
            to.iter_mut().zip(from).for_each(|(to, from)| copy(to, from, rest))
        }
        (Value::Object(to), from) => match (to.get_mut(first), from.get(first)) {
            (Some(to), Some(from)) if !rest.is_empty() => copy(to, from, rest),
            (_, Some(from)) => drop(to.insert(first.into(), from.clone())),
            (_, None) => {}
        },
        _ => {}
    }
}

fn expand<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![root], |found, part| match part {
        "*" => found.into_iter().filter_map(Value::as_array).flatten().collect(),
        name => found.into_iter().filter_map(|value| value.get(name)).collect(),
    })
}

/// Google may show a field that nobody set, with an empty value.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty() && !text.ends_with("UNSPECIFIED"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(true) | Value::Number(_) => true,
    }
}
