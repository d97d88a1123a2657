//! Disks, snapshots and machine images.

use serde_json::{Value, json};

use super::{
    catalog::{self, IMAGE_SIZE_GB},
    error::{Answer, Error, require},
    model::{
        BOUND, Call, Project, Writes, items, items_mut, last_segment, long, merged, reference, text, zonal,
    },
};

const DISK_TYPES: [&str; 5] = ["pd-standard", "pd-balanced", "pd-ssd", "pd-extreme", "hyperdisk-balanced"];
/// A disk has these only if its own insert gives them, whatever it is made from.
const DISK_SETTINGS: [&str; 8] = [
    "resourcePolicies",
    "provisionedIops",
    "provisionedThroughput",
    "storagePool",
    "accessMode",
    "enableConfidentialCompute",
    "physicalBlockSizeBytes",
    "asyncPrimaryDisk",
];

impl Project {
    pub fn change_storage(&self, call: &Call) -> Answer<Writes> {
        let (path, body) = (&call.path, &call.body);
        let resource = match (call.collection.as_str(), call.method.as_str()) {
            ("disks", "insert") => self.new_disk(call, path, body)?,
            ("disks", "resize") => {
                let (disk, size) = (self.ready_disk(path)?, long(&body["sizeGb"]));
                require(size > long(&disk["sizeGb"]), "New disk size must be larger than existing size")?;
                merged(disk.clone(), &json!({"sizeGb": size.unwrap_or_default().to_string()}))
            }
            ("disks", "update") => {
                require(call.query.contains_key("paths"), "The update mask is required")?;
                let fields = json!({
                    "provisionedIops": body["provisionedIops"], "provisionedThroughput": body["provisionedThroughput"],
                });
                let mut disk = self.ready_disk(path)?.clone();
                for (field, value) in fields.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null())
                {
                    disk[field] = value.clone();
                }
                disk
            }
            ("snapshots", "insert") => {
                self.require_absent(path)?;
                let disk = self.ready_disk(&reference(&body["sourceDisk"]))?;
                require(disk["diskEncryptionKey"]["sha256"].is_null(), "The disk's own key is required")?;
                let fields = json!({
                    "status": "READY", "sourceDisk": disk["selfLink"], "sourceDiskId": disk["id"],
                    "diskSizeGb": disk["sizeGb"], "labels": body["labels"], "description": body["description"],
                    "snapshotEncryptionKey": disk["diskEncryptionKey"],
                });
                require(text(&body["description"]).len() <= 2048, "The description is too long")?;
                merged(call.new_resource("snapshot", path)?, &fields)
            }
            ("machineImages", "insert") => {
                self.require_absent(path)?;
                let source = reference(&body["sourceInstance"]);
                let properties = self.properties_of(self.get(&source)?)?;
                let fields = json!({
                    "status": "READY", "sourceInstance": source, "instanceProperties": properties,
                    "labels": body["labels"], "description": body["description"], "storageLocations": ["eu"],
                });
                merged(call.new_resource("machineImage", path)?, &fields)
            }
            ("disks" | "snapshots" | "machineImages", "delete") => {
                self.get(path)?;
                if let Some(user) = self.users(path).first() {
                    let message = format!("The disk resource '{path}' is already being used by '{user}'");
                    return Err(Error::new(
                        400,
                        "resourceInUseByAnotherResource",
                        "RESOURCE_IN_USE",
                        message,
                    ));
                }
                Value::Null
            }
            _ => return Err(Error::not_found(path)),
        };
        Ok(vec![(path.clone(), resource)])
    }

    fn new_disk(&self, call: &Call, path: &str, asked: &Value) -> Answer {
        self.require_absent(path)?;
        let mut disk = call.new_resource("disk", path)?;
        let mut least = None;
        if asked["sourceImage"].is_string() {
            disk["sourceImage"] = catalog::image(&reference(&asked["sourceImage"]))?.into();
            least = Some(IMAGE_SIZE_GB);
        } else if asked["sourceSnapshot"].is_string() {
            let snapshot = self.get(&reference(&asked["sourceSnapshot"]))?;
            disk["sourceSnapshot"] = snapshot["selfLink"].clone();
            least = long(&snapshot["diskSizeGb"]);
        } else if asked["sourceMachineImage"].is_string() {
            let image = self.get(&reference(&asked["sourceMachineImage"]))?;
            let device = &asked["sourceMachineImageDiskDeviceName"];
            let saved =
                items(&image["instanceProperties"]["disks"]).iter().find(|it| it["deviceName"] == *device);
            let saved = saved.ok_or_else(|| Error::invalid("The machine image has no such disk"))?;
            (disk["sourceMachineImage"], disk["sourceMachineImageDiskDeviceName"]) =
                (image["selfLink"].clone(), device.clone());
            least = long(&saved["initializeParams"]["diskSizeGb"]);
        }
        let size = long(&asked["sizeGb"]).or(least).unwrap_or(500);
        require(size >= least.unwrap_or(1), "Requested disk size cannot be smaller than its source")?;
        let kind = asked["type"].as_str().map_or("pd-standard", last_segment);
        require(DISK_TYPES.contains(&kind), &format!("Unknown disk type '{kind}'"))?;
        let fields = json!({
            "status": "READY", "sizeGb": size.to_string(), "type": zonal(&format!("diskTypes/{kind}")),
            "labels": asked["labels"], "description": asked["description"], "multiWriter": asked["multiWriter"] == true,
        });
        for setting in DISK_SETTINGS {
            disk[setting] = asked[setting].clone();
        }
        if let Some(params) = asked.get("params") {
            self.require_bindable(params)?;
            disk[BOUND] = params.clone();
        }
        disk["diskEncryptionKey"] = stored_key(&asked["diskEncryptionKey"])?;
        Ok(merged(disk, &fields))
    }

    /// Several instances can have a disk if all only read it, or if it was made for several writers.
    fn may_share(&self, path: &str, asked: &Value) -> bool {
        let attachments = self.resources.values().flat_map(|instance| items(&instance["disks"]));
        let mut all = attachments.filter(|attached| attached["source"] == path).chain([asked]);
        self.resources[path]["multiWriter"] == true || all.all(|attached| attached["mode"] == "READ_ONLY")
    }

    /// Adds `asked` to an instance's disks. Returns the disk that it had to create for that, if any.
    pub fn attach(&self, call: &Call, instance: &mut Value, asked: &Value) -> Answer<Writes> {
        let (index, boot) = (items(&instance["disks"]).len(), asked["boot"] == true);
        let device =
            asked["deviceName"].as_str().map_or_else(|| format!("persistent-disk-{index}"), Into::into);
        let clashes = |other: &Value| other["deviceName"] == device || boot && other["boot"] == true;
        require(!items(&instance["disks"]).iter().any(clashes), "The device name or the boot disk is taken")?;
        let mut attached = json!({
            "kind": "compute#attachedDisk", "type": "PERSISTENT", "deviceName": device, "boot": boot,
            "autoDelete": asked["autoDelete"] == true, "mode": asked["mode"].as_str().unwrap_or("READ_WRITE"),
            "interface": asked["interface"].as_str().unwrap_or("SCSI"),
        });
        let mut writes = Writes::new();
        if asked["type"] == "SCRATCH" {
            attached = merged(attached, &json!({"type": "SCRATCH", "diskSizeGb": "375"}));
        } else if asked["source"].is_string() {
            let path = reference(&asked["source"]);
            self.ready_disk(&path)?;
            if let Some(user) = self.users(&path).first().filter(|_| !self.may_share(&path, asked)) {
                let message = format!("The disk resource '{path}' is already being used by '{user}'");
                return Err(Error::late("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", message));
            }
            attached["source"] = path.into();
        } else {
            require(call.method == "insert", "Source url of disk is missing")?;
            let params = &asked["initializeParams"];
            let default = if boot {
                text(&instance["name"]).into()
            } else {
                format!("{}-{index}", text(&instance["name"]))
            };
            let path = zonal(&format!("disks/{}", params["diskName"].as_str().unwrap_or(&default)));
            let disk = merged(
                params.clone(),
                &json!({"sizeGb": params["diskSizeGb"], "type": params["diskType"], "diskEncryptionKey": asked["diskEncryptionKey"]}),
            );
            writes.push((path.clone(), self.new_disk(call, &path, &disk)?));
            attached["source"] = path.into();
        }
        let disks = items_mut(&mut instance["disks"]);
        disks.insert(if boot { 0 } else { index }, attached);
        disks.iter_mut().enumerate().for_each(|(index, disk)| disk["index"] = index.into());
        Ok(writes)
    }

    /// Gives an instance the disks in the body of an `update`, all at once.
    pub fn replace_disks(&self, call: &Call, instance: &mut Value) -> Answer<()> {
        let held = instance["disks"].take();
        for asked in items(&call.body["disks"]) {
            let same = |disk: &&Value| {
                disk["deviceName"] == asked["deviceName"]
                    && reference(&disk["source"]) == reference(&asked["source"])
            };
            match items(&held).iter().find(same) {
                Some(kept) => items_mut(&mut instance["disks"]).push(kept.clone()),
                None => drop(self.attach(call, instance, asked)?),
            }
        }
        let keeps_boot_disk = instance["disks"][0]["source"] == held[0]["source"];
        require(
            keeps_boot_disk || instance["status"] == "TERMINATED",
            "A new boot disk needs the action RESTART",
        )
    }

    /// An instance as a machine image keeps it: what an insert would need to make another.
    fn properties_of(&self, instance: &Value) -> Answer {
        let mut properties = merged(instance.clone(), &json!({"hostname": null}));
        for attached in
            items_mut(&mut properties["disks"]).iter_mut().filter(|disk| disk["type"] == "PERSISTENT")
        {
            let disk = self.get(text(&attached["source"].take()))?;
            attached["initializeParams"] = json!({"diskSizeGb": disk["sizeGb"], "diskType": disk["type"]});
        }
        Ok(properties)
    }
}

/// A Cloud KMS key reads back with the version in use, and a customer's own key only as its hash.
fn stored_key(asked: &Value) -> Answer {
    Ok(match asked["kmsKeyName"].as_str() {
        Some(name) => {
            require(!name.contains("/cryptoKeyVersions/"), "The name of a key must not include a version")?;
            merged(asked.clone(), &json!({"kmsKeyName": format!("{name}/cryptoKeyVersions/1")}))
        }
        None if asked["rawKey"].is_string() => json!({"sha256": "c2ltdWxhdGVk"}),
        None => Value::Null,
    })
}
