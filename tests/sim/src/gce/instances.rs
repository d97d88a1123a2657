//! What each method of `instances` would store.

use serde_json::{Value, json};

use super::catalog::{self, MachineType};
use super::error::{Answer, Error, require};
use super::model::{
    Call, Project, Writes, items, items_mut, last_segment, merged, now, reference, text, zonal,
};
use super::{DEFAULT_ACCOUNT, PROJECT, ZONE};

/// What `update` can change on a running instance, and what only with a restart.
const REFRESHED: [&str; 5] =
    ["description", "canIpForward", "deletionProtection", "labels", "partnerMetadata"];
const RESTARTED: [&str; 4] =
    ["postKeyRevocationActionType", "reservationAffinity", "scheduling", "advancedMachineFeatures"];
const FIXED_AT_INSERT: [&str; 4] =
    ["hostname", "localSsdEncryptionMode", "eraseWindowsVssSignature", "confidentialInstanceConfig"];
const STOPPED_ONLY: [&str; 6] = [
    "setMachineResources",
    "setMachineType",
    "setMinCpuPlatform",
    "setScheduling",
    "setServiceAccount",
    "updateShieldedVmConfig",
];

impl Project {
    pub fn change_instance(&self, call: &Call) -> Answer<Writes> {
        call.version.accept(&call.body)?;
        if call.method == "insert" {
            return self.insert(call);
        }
        let (mut instance, body) = (self.get(&call.path)?.clone(), &call.body);
        let stopped = instance["status"] == "TERMINATED";
        if !stopped && STOPPED_ONLY.contains(&call.method.as_str()) {
            return Err(Error::bad_request(format!("The instance must be stopped for {}", call.method)));
        }
        let shown = self.view(&call.path)?;
        let fresh = |given: &Value, held: &Value| if given == held { Ok(()) } else { Err(Error::stale()) };
        match call.method.as_str() {
            "delete" => return delete(call, &instance),
            "start" | "resume" if self.needs_a_key(&instance) => {
                return Err(Error::bad_request(
                    "A disk is protected with a customer supplied encryption key",
                ));
            }
            "start" | "stop" | "suspend" | "resume" | "reset" => power(call, &mut instance)?,
            "setName" => {
                require(stopped, "The instance must be stopped to be renamed")?;
                let path = zonal(&format!("instances/{}", text(&body["name"])));
                let renamed = merged(instance, &json!({"name": body["name"], "selfLink": path}));
                return Ok(vec![(call.path.clone(), Value::Null), (path, renamed)]);
            }
            "update" => {
                fresh(&body["fingerprint"], &shown["fingerprint"])?;
                self.replace_disks(call, &mut instance)?;
                update(call, &mut instance)?;
            }
            "setLabels" => {
                fresh(&body["labelFingerprint"], &shown["labelFingerprint"])?;
                instance["labels"] = body["labels"].clone();
            }
            "setTags" | "setMetadata" => {
                let part = if call.method == "setTags" { "tags" } else { "metadata" };
                fresh(&body["fingerprint"], &shown[part]["fingerprint"])?;
                instance[part] = json!({"items": body["items"]});
            }
            "patchPartnerMetadata" => {
                fresh(&body["fingerprint"], &shown["fingerprint"])?;
                patch(&mut instance["partnerMetadata"], &body["partnerMetadata"]);
            }
            "setMachineType" => instance["machineType"] = body["machineType"].clone(),
            "setMachineResources" => instance["guestAccelerators"] = body["guestAccelerators"].clone(),
            "addResourcePolicies" | "removeResourcePolicies" => {
                require(
                    items(&body["resourcePolicies"]).len() == 1,
                    "Only one policy can be given at a time",
                )?;
                let (policy, held) = (
                    json!(reference(&body["resourcePolicies"][0])),
                    items_mut(&mut instance["resourcePolicies"]),
                );
                let adds = call.method == "addResourcePolicies";
                require(
                    held.contains(&policy) != adds,
                    "The policy is attached already, or is not attached",
                )?;
                held.retain(|other| *other != policy);
                held.extend(adds.then_some(policy));
            }
            "setMinCpuPlatform" => instance["minCpuPlatform"] = body["minCpuPlatform"].clone(),
            "setScheduling" => {
                let mut wrapped = json!({"scheduling": body});
                call.version.narrow(&mut wrapped);
                instance["scheduling"] = wrapped["scheduling"].take();
            }
            "setServiceAccount" => {
                instance["serviceAccounts"] = body["email"].is_string().then(|| json!([body])).into()
            }
            "updateShieldedVmConfig" => patch(&mut instance["shieldedInstanceConfig"], body),
            "setDeletionProtection" => {
                instance["deletionProtection"] =
                    call.query.get("deletionProtection").is_none_or(|flag| flag == "true").into();
            }
            "attachDisk" => {
                require(
                    stopped || body["boot"] != true,
                    "The instance must be stopped to attach a boot disk",
                )?;
                self.attach(call, &mut instance, body)?;
            }
            "detachDisk" | "setDiskAutoDelete" => {
                let (device, disks) = (call.parameter("deviceName")?, items_mut(&mut instance["disks"]));
                let index = disks.iter().position(|disk| disk["deviceName"] == device);
                let index = index
                    .ok_or_else(|| Error::invalid(format!("No attached disk has device name '{device}'")))?;
                if call.method == "detachDisk" {
                    require(
                        disks.remove(index)["boot"] != true || stopped,
                        "The instance must be stopped to detach its boot disk",
                    )?;
                } else {
                    disks[index]["autoDelete"] = (call.parameter("autoDelete")? == "true").into();
                }
            }
            "updateNetworkInterface" | "addAccessConfig" | "deleteAccessConfig" => {
                self.change_interface(call, &mut instance)?
            }
            _ => return Err(Error::not_found(&call.path)),
        }
        self.lease_addresses(call, &mut instance);
        Ok(vec![(call.path.clone(), normalized(instance)?)])
    }

    fn needs_a_key(&self, instance: &Value) -> bool {
        let mut disks =
            items(&instance["disks"]).iter().filter_map(|it| self.resources.get(text(&it["source"])));
        disks.any(|disk| disk["diskEncryptionKey"]["sha256"].is_string())
    }

    fn insert(&self, call: &Call) -> Answer<Writes> {
        self.require_absent(&call.path)?;
        let image =
            call.body["sourceMachineImage"].is_string().then(|| reference(&call.body["sourceMachineImage"]));
        let asked = match &image {
            Some(image) => overridden(self.get(image)?["instanceProperties"].clone(), &call.body),
            None => call.body.clone(),
        };
        let defaults = json!({
            "zone": format!("projects/{PROJECT}/zones/{ZONE}"), "status": "RUNNING", "lastStartTimestamp": now(),
            "cpuPlatform": "Intel Broadwell", "sourceMachineImage": image,
            "tags": {"items": asked["tags"]["items"]}, "metadata": {"items": asked["metadata"]["items"]},
            "shieldedInstanceConfig": {"enableSecureBoot": false, "enableVtpm": true, "enableIntegrityMonitoring": true},
        });
        let mut instance = merged(call.new_resource("instance", &call.path)?, &defaults);
        let others =
            ["machineType", "minCpuPlatform", "serviceAccounts", "guestAccelerators", "resourcePolicies"];
        for field in REFRESHED.iter().chain(&RESTARTED).chain(&FIXED_AT_INSERT).chain(&others) {
            instance[field] = asked[field].clone();
        }
        if asked["shieldedInstanceConfig"].is_object() {
            patch(&mut instance["shieldedInstanceConfig"], &asked["shieldedInstanceConfig"]);
        }
        let mut writes = Writes::new();
        for disk in items(&asked["disks"]) {
            writes.extend(self.attach(call, &mut instance, disk)?);
        }
        require(instance["disks"][0]["boot"] == true, "No boot disk was specified")?;
        let nics = items(&asked["networkInterfaces"]).iter().enumerate();
        instance["networkInterfaces"] =
            nics.map(|(index, nic)| self.new_interface(call, index, nic)).collect::<Answer>()?;
        require(instance["networkInterfaces"][0].is_object(), "At least one network interface is required")?;
        self.lease_addresses(call, &mut instance);
        writes.push((call.path.clone(), normalized(instance)?));
        Ok(writes)
    }
}

/// An insert is a merge patch on its machine image, in which labels count as a list. Whether an empty list counts
/// is not known, and here it does not.
fn overridden(mut properties: Value, body: &Value) -> Value {
    let mut body = body.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, field| field["items"] != json!([]));
    }
    if body["labels"].is_object() {
        properties["labels"].take();
    }
    patch(&mut properties, &body);
    properties
}

/// Checks an instance as a whole, and fills in what Google fills in.
fn normalized(mut instance: Value) -> Answer {
    let machine = machine_type(&instance)?;
    instance["machineType"] = zonal(&format!("machineTypes/{}", machine.name)).into();
    if instance["minCpuPlatform"] == "Automatic" {
        instance["minCpuPlatform"] = Value::Null;
    }
    catalog::require_platform_suits(instance["minCpuPlatform"].as_str(), &machine)?;
    if instance["serviceAccounts"][0]["email"] == "default" {
        instance["serviceAccounts"][0]["email"] = DEFAULT_ACCOUNT.into();
    }
    for flag in ["deletionProtection", "canIpForward"] {
        instance[flag] = (instance[flag] == true).into();
    }
    let spot = instance["scheduling"]["provisioningModel"] == "SPOT"
        || instance["scheduling"]["preemptible"] == true;
    let defaults = json!({
        "automaticRestart": !spot, "onHostMaintenance": if spot { "TERMINATE" } else { "MIGRATE" },
        "preemptible": spot, "provisioningModel": "STANDARD",
    });
    let scheduling = merged(defaults, &instance["scheduling"]);
    let survives = scheduling["automaticRestart"] == true || scheduling["onHostMaintenance"] == "MIGRATE";
    require(!(spot && survives), "A preemptible instance can neither restart automatically nor migrate")?;
    let can_end =
        spot || ["maxRunDuration", "terminationTime"].iter().any(|limit| !scheduling[limit].is_null());
    require(
        can_end || scheduling["instanceTerminationAction"].is_null(),
        "Nothing would terminate the instance",
    )?;
    let has_gpu = !items(&instance["guestAccelerators"]).is_empty();
    require(
        !has_gpu || scheduling["onHostMaintenance"] == "TERMINATE",
        "Instances with guest accelerators do not support live migration",
    )?;
    instance["scheduling"] = scheduling;
    for (key, value) in instance["labels"].as_object().into_iter().flatten() {
        let fits = |text: &str| {
            text.chars().count() <= 63
                && text.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase() || "-_".contains(c))
        };
        require(
            key.starts_with(char::is_alphabetic) && fits(key) && fits(text(value)),
            &format!("Invalid label '{key}'"),
        )?;
    }
    let too_long = |item: &Value| text(&item["value"]).len() > 256 << 10;
    require(!items(&instance["metadata"]["items"]).iter().any(too_long), "A metadata value is too large")?;
    items_mut(&mut instance["tags"]["items"]).sort_by_key(Value::to_string);
    Ok(instance)
}

fn machine_type(instance: &Value) -> Answer<MachineType> {
    let name = last_segment(text(&instance["machineType"]));
    catalog::machine_type(name)
        .ok_or_else(|| Error::invalid(format!("Machine type '{name}' does not exist in zone '{ZONE}'")))
}

fn power(call: &Call, instance: &mut Value) -> Answer<()> {
    let (from, to, timestamp): (&[&str], _, _) = match call.method.as_str() {
        "start" => (&["TERMINATED", "RUNNING"], "RUNNING", "lastStartTimestamp"),
        "stop" => (&["RUNNING", "SUSPENDED", "TERMINATED"], "TERMINATED", "lastStopTimestamp"),
        "suspend" => (&["RUNNING"], "SUSPENDED", "lastSuspendedTimestamp"),
        "resume" => (&["SUSPENDED"], "RUNNING", "lastStartTimestamp"),
        _ => (&["RUNNING"], "RUNNING", ""),
    };
    if !from.contains(&text(&instance["status"])) {
        return Err(Error::not_ready(&call.path));
    }
    let has_local_ssd = items(&instance["disks"]).iter().any(|disk| disk["type"] == "SCRATCH");
    if to != "RUNNING" && has_local_ssd && !call.query.contains_key("discardLocalSsd") {
        return Err(Error::bad_request(
            "VM has a Local SSD attached but an undefined value for `discard-local-ssd`.",
        ));
    }
    require(to != "RUNNING" || instance["disks"][0]["boot"] == true, "The instance has no boot disk")?;
    // A reset leaves no trace in the instance.
    if instance["status"] != to {
        instance["status"] = to.into();
        instance[timestamp] = now().into();
    }
    Ok(())
}

/// A field that the body leaves out is deleted, also one that the request's version cannot see.
fn update(call: &Call, instance: &mut Value) -> Answer<()> {
    let mut updated = instance.clone();
    for field in REFRESHED.iter().chain(&RESTARTED) {
        updated[field] = call.body[field].clone();
    }
    for part in ["tags", "metadata"] {
        updated[part] = json!({"items": call.body[part]["items"]});
    }
    let initializes = items(&call.body["disks"]).iter().any(|disk| disk["initializeParams"].is_object());
    require(!initializes && call.body["machineType"].is_string(), "The body must be the whole instance")?;
    let updated = normalized(updated)?;
    if instance["status"] != "TERMINATED" && RESTARTED.iter().any(|field| updated[field] != instance[field]) {
        let allowed = call.query.get("mostDisruptiveAllowedAction").is_none_or(|action| action == "RESTART");
        require(allowed, "The update needs the action RESTART, which is not allowed")?;
        *instance = merged(updated, &json!({"lastStartTimestamp": now()}));
    } else {
        *instance = updated;
    }
    Ok(())
}

fn delete(call: &Call, instance: &Value) -> Answer<Writes> {
    require(
        instance["deletionProtection"] != true,
        "Resource cannot be deleted if it's protected against deletion",
    )?;
    let owned = items(&instance["disks"]).iter().filter(|disk| disk["autoDelete"] == true);
    let paths = owned.filter_map(|disk| disk["source"].as_str()).chain([call.path.as_str()]);
    Ok(paths.map(|path| (path.into(), Value::Null)).collect())
}

/// JSON merge patch, which is what Google means by PATCH semantics.
fn patch(target: &mut Value, changes: &Value) {
    let Some(changes) = changes.as_object() else { return *target = changes.clone() };
    let mut fields = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        patch(fields.entry(key).or_insert(Value::Null), change);
    }
    fields.retain(|_, field| !field.is_null());
    *target = fields.into();
}
