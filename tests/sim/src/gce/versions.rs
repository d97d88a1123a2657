//! What only one version of the API knows. A version neither shows nor takes the other's fields.

use serde_json::Value;

use super::error::{Answer, require};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    V1,
    Beta,
}

const BETA_FIELDS: [&str; 15] = [
    "disks.*.initializeParams.guestOsFeatures",
    "disks.*.initializeParams.multiWriter",
    "disks.*.initializeParams.sourceInstantSnapshot",
    "disks.*.locked",
    "eraseWindowsVssSignature",
    "multiWriter",
    "networkInterfaces.*.aliasIpRanges.*.candidateSubnetworkRangeNames",
    "networkInterfaces.*.macAddress",
    "aliasIpRanges.*.candidateSubnetworkRangeNames",
    "partnerMetadata",
    "postKeyRevocationActionType",
    "scheduling.maintenanceFreezeDurationHours",
    "scheduling.maintenanceInterval",
    "shieldedVmConfig",
    "shieldedVmIntegrityPolicy",
];
const V1_FIELDS: [&str; 4] = [
    "confidentialInstanceConfig.confidentialParavisorConfig",
    "networkInterfaces.*.accessConfigs.*.ipCollection",
    "ipCollection",
    "scheduling.protectionTier",
];
const BETA_VALUES: [(&str, &str); 4] = [
    ("/localSsdEncryptionMode", "CMEK_ENCRYPTION"),
    ("/reservationAffinity/consumeReservationType", "ANY_RESERVATION_THEN_FAIL"),
    ("/reservationAffinity/consumeReservationType", "SPECIFIC_THEN_ANY_RESERVATION"),
    ("/reservationAffinity/consumeReservationType", "SPECIFIC_THEN_NO_RESERVATION"),
];
pub(super) const BETA_METHODS: [&str; 2] = ["patchPartnerMetadata", "updateShieldedVmConfig"];

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::Beta => "beta",
        }
    }

    /// Drops the fields that this version does not know, without a word.
    pub fn narrow(self, resource: &mut Value) {
        let unknown = if self == Self::V1 { BETA_FIELDS.as_slice() } else { V1_FIELDS.as_slice() };
        for path in unknown {
            remove(resource, path);
        }
    }

    /// Refuses a value that this version does not know.
    pub fn accept(self, body: &Value) -> Answer<()> {
        BETA_VALUES.iter().try_for_each(|(pointer, value)| {
            let known = self == Self::Beta || body.pointer(pointer).is_none_or(|given| given != value);
            require(known, &format!("Invalid value for field '{pointer}': '{value}'"))
        })
    }

    /// Makes a stored resource into a reply: references become full URLs in this version, and
    /// empty lists and maps are left out.
    pub fn show(self, mut resource: Value) -> Value {
        self.narrow(&mut resource);
        if self == Self::V1 {
            for (pointer, value) in BETA_VALUES {
                if resource.pointer(pointer).is_some_and(|held| held == value) {
                    remove(&mut resource, &pointer[1..].replace('/', "."));
                }
            }
        }
        self.dress(&mut resource);
        resource
    }

    fn dress(self, value: &mut Value) {
        const REFERENCES: [&str; 12] = [
            "selfLink",
            "targetLink",
            "zone",
            "machineType",
            "network",
            "subnetwork",
            "source",
            "type",
            "sourceImage",
            "sourceSnapshot",
            "sourceDisk",
            "sourceMachineImage",
        ];
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.dress(item)),
            Value::Object(fields) => {
                fields.retain(|key, field| {
                    let empty_labels = key == "labels" && field.as_object().is_some_and(|map| map.is_empty());
                    !(field.is_null() || empty_labels || field.as_array().is_some_and(Vec::is_empty))
                });
                for (key, field) in fields.iter_mut().filter(|(key, _)| *key != "partnerMetadata") {
                    match field.as_str() {
                        Some(path) if REFERENCES.contains(&key.as_str()) && path.starts_with("projects/") => {
                            *field =
                                format!("https://www.googleapis.com/compute/{}/{path}", self.name()).into();
                        }
                        _ => self.dress(field),
                    }
                }
            }
            _ => {}
        }
    }
}

pub(super) fn remove(value: &mut Value, path: &str) {
    match (path.split_once('.'), value) {
        (None, Value::Object(fields)) => drop(fields.remove(path)),
        (Some(("*", rest)), Value::Array(items)) => items.iter_mut().for_each(|item| remove(item, rest)),
        (Some((key, rest)), Value::Object(fields)) => {
            fields.get_mut(key).into_iter().for_each(|field| remove(field, rest))
        }
        _ => {}
    }
}
