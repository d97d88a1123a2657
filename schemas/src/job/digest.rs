//! Tells jobs apart by what they ask for, however they are spelled. Digests are stored, so the digest of a
//! job never changes from one release to the next.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Job;

impl Job {
    /// Identifies what the job asks for, however it was spelled.
    pub fn digest(&self) -> String {
        digest_of(self.canonical().to_string().as_bytes())
    }

    /// The dotted paths of the fields in which two jobs differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut paths = Vec::new();
        differences("", Some(&self.canonical()), Some(&other.canonical()), &mut paths);
        paths
    }

    fn canonical(&self) -> Value {
        let mut value = serde_json::to_value(self).expect("a job has only text for keys");
        value["version"] = 1.into();
        value.as_object_mut().expect("a job is a map").remove("guard");
        value.sort_all_objects();
        value
    }
}

/// The prefix says how the digest was made, so that a later release can tell.
pub(crate) fn digest_of(bytes: &[u8]) -> String {
    format!("v1:{}", hex::encode(&Sha256::digest(bytes)[..16]))
}

fn differences(path: &str, ours: Option<&Value>, theirs: Option<&Value>, paths: &mut Vec<String>) {
    if let (Some(Value::Object(ours)), Some(Value::Object(theirs))) = (ours, theirs) {
        for field in ours.keys().chain(theirs.keys().filter(|field| !ours.contains_key(*field))) {
            let path = if path.is_empty() { field.clone() } else { format!("{path}.{field}") };
            differences(&path, ours.get(field), theirs.get(field), paths);
        }
    } else if ours != theirs {
        paths.push(path.to_owned());
    }
}
