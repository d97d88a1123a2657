//! Tells jobs apart by what they ask for, however they are spelled. Fingerprints are stored, so that of a
//! job never changes from one release to the next.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Job;

impl Job {
    /// Identifies the job in its events. Its secrets play no part, so nobody can check a guess against this.
    pub fn digest(&self) -> String {
        match self.redacted() {
            Some(redacted) => digest_of(2, &redacted.canonical()),
            None => self.fingerprint(),
        }
    }

    /// Identifies all that the job asks for. A password can be guessed from this, so it is as secret as the job.
    pub fn fingerprint(&self) -> String {
        digest_of(1, &self.canonical())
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

/// Version 1 covers a whole job, and version 2 only what may be shown of one.
pub(crate) fn digest_of(version: u8, value: &Value) -> String {
    format!("v{version}:{}", hex::encode(&Sha256::digest(value.to_string())[..16]))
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
