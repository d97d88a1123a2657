//! The fields of the vendor's records that no call here changes.

use serde_json::{Value, json};

pub(super) fn of_compute() -> [Value; 2] {
    [
        json!({
            "accountName": "shop", "affinityWeight": 0, "clones": [], "computeciId": 0,
            "createdBy": "jobs", "deletedBy": "", "deletedTime": 0, "devices": {}, "gid": 1, "managerId": 0,
            "managerType": "", "migrationjob": 0, "milestones": 7, "referenceId": "7c1f", "registered": true,
        }),
        json!({
            "natableVinsId": 20, "natableVinsIp": "10.20.0.1", "natableVinsName": "default",
            "natableVinsNetwork": "10.20.0.0/16", "natableVinsNetworkName": "default", "resName": "vm",
            "statelessSepType": "", "updatedBy": "", "updatedTime": 0, "userManaged": true, "vgpus": [],
            "virtualImageId": 0, "virtualImageName": "",
        }),
    ]
}

pub(super) fn of_disk() -> [Value; 2] {
    [
        json!({
            "acl": {}, "accountId": 1, "bootPartition": 0, "createdTime": 0, "deletedTime": 0,
            "destructionTime": 0, "diskPath": "", "gid": 1, "guid": 0, "imageId": 0, "images": [], "iqn": "",
        }),
        json!({
            "iotune": {"total_iops_sec": 2000}, "milestones": 7, "order": 0, "params": "", "parentId": 0,
            "presentTo": [1], "purgeTime": 0, "realityDeviceNumber": 0, "resId": "", "role": "", "snapshots": [],
            "vmid": 0,
        }),
    ]
}

pub(super) fn of_interface() -> [Value; 1] {
    [json!({
        "connId": 1, "connType": "VXLAN", "flipgroupId": 0, "guid": "", "listenSsh": false, "name": "eth",
        "qos": {"eRate": 0, "guid": "", "inBurst": 0, "inRate": 0}, "target": "", "type": "bridge", "vnfs": [],
    })]
}

/// Adds the fields of each of `parts` to a record.
pub(super) fn extend(record: &mut Value, parts: impl IntoIterator<Item = Value>) {
    for part in parts {
        if let (Some(record), Value::Object(fields)) = (record.as_object_mut(), part) {
            record.extend(fields);
        }
    }
}
