//! The body of an [`Edit`], for the instance as it is just before the write.
//!
//! Google deletes whatever such a body leaves out. So it is made from Google's own reply and not from our types,
//! and all but the job's changes goes back exactly as it came.

use serde_json::{Map, Value, json};

use crate::gce::{
    model::{Metadata, overlay, parse, patch},
    step::Edit,
};

pub fn body(edit: &Edit, fresh: &Value) -> Value {
    match edit {
        Edit::Labels(changes) => {
            json!({"labels": overlay(&fresh["labels"], changes), "labelFingerprint": fresh["labelFingerprint"]})
        }
        Edit::Metadata(changes) => {
            let mut entries = parse::<Metadata>(&fresh["metadata"]).entries();
            patch(&mut entries, changes);
            json!({"items": Metadata::from(entries).items, "fingerprint": fresh["metadata"]["fingerprint"]})
        }
        Edit::Tags(tags) => json!({"items": tags, "fingerprint": fresh["tags"]["fingerprint"]}),
        Edit::Scheduling(changes) => overlay(&fresh["scheduling"], changes),
        Edit::PartnerMetadata(patch) => {
            json!({"partnerMetadata": patch, "fingerprint": fresh["fingerprint"]})
        }
        Edit::Nic { name, changes } => {
            let mut nics = fresh["networkInterfaces"].as_array().into_iter().flatten();
            let fingerprint = nics.find(|nic| nic["name"] == *name).map(|nic| &nic["fingerprint"]);
            overlay(&json!({"fingerprint": fingerprint}), changes)
        }
        Edit::Live(changes) | Edit::Stopped(changes) => whole(fresh, changes, &[]),
        Edit::SwapDisks(entries) => whole(fresh, &Map::new(), entries),
    }
}

fn whole(fresh: &Value, changes: &Map<String, Value>, swapped: &[Value]) -> Value {
    let mut disks: Vec<Value> = parse(&fresh["disks"]);
    for new in swapped {
        match disks.iter_mut().find(|old| old["deviceName"] == new["deviceName"]) {
            Some(old) => old.clone_from(new),
            None => disks.push(new.clone()),
        }
    }
    // An update refuses these.
    disks.iter_mut().filter_map(Value::as_object_mut).for_each(|disk| drop(disk.remove("initializeParams")));
    let mut body = overlay(fresh, changes);
    body["disks"] = disks.into();
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_sends_back_what_is_unknown_or_odd() {
        let mut fresh = json!({
            "description": "old", "fromNextYear": {"a": [1]}, "scheduling": {"minNodeCpus": "two", "new": 0},
            "disks": [{"deviceName": "boot", "boot": true, "unheardOf": false}],
        });
        let sent = body(&Edit::Live(parse(&json!({"description": "new"}))), &fresh);
        fresh["description"] = "new".into();
        assert_eq!(sent, fresh);
    }
}
