//! Making, powering, rebuilding and deleting computes.
//!
//! Where the vendor's clients do not show what a server does, this takes the worse case: a flag left
//! out has its more destructive value, and a call that would change nothing is refused.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::form::{Answer, Form, refuse, require};
use super::model::{Cloud, Compute, Disk, IMAGES, POLICIES, RESOURCE_GROUPS, Snapshot};

impl Cloud {
    pub fn create(&mut self, id: i64, form: &Form) -> Answer<Compute> {
        let mut compute = Compute {
            id,
            name: form.text("name")?.into(),
            desc: form.optional_text("desc").unwrap_or_default().into(),
            rg_id: form.number("rgId")?,
            driver: "KVM_X86".into(),
            cpus: form.number("cpu")?,
            ram: form.number("ram")?,
            userdata: form.optional_text("userdata").map(|text| self.user_data(text)).transpose()?,
            custom_fields: form.object("customFields")?.unwrap_or_default(),
            status: "ENABLED",
            tech_status: "STOPPED",
            created: Timestamp::now().as_second(),
            ..Compute::default()
        };
        self.require_free_name(compute.rg_id, &compute.name)?;
        self.require_capacity(&compute)?;
        let policy = self.policy(form)?;
        if form.optional_text("driver").is_some() {
            compute.driver = form.one_of("driver", &["KVM_X86", "SVA_KVM_X86"])?.into();
        }
        self.set_hardware(&mut compute, form)?;
        match form.all("interfaces").as_slice() {
            [] => self.connect(&mut compute, "VINS", 20, None, None)?,
            ["[]"] => {}
            interfaces => {
                for text in interfaces {
                    let nic: Value = serde_json::from_str(text).or_else(|_| refuse(400, "bad interface"))?;
                    let (kind, id) = (nic["netType"].as_str(), nic["netId"].as_i64());
                    let (address, mtu) = (nic["ipAddr"].as_str(), nic["mtu"].as_i64());
                    self.connect(&mut compute, kind.unwrap_or_default(), id.unwrap_or(0), address, mtu)?;
                }
            }
        }
        if self.options.platform_3 || form.flag("withoutBootDisk")? != Some(true) {
            compute.image_id = form.number("imageId")?;
            let mut disk = boot_disk(compute.image_id, form.optional_number("bootDisk")?)?;
            disk.sep_id = form.optional_number("sepId")?.unwrap_or(disk.sep_id);
            disk.pool = form.optional_text("pool").map_or(disk.pool, Into::into);
            compute.disks.push(self.add_disk(Disk { policy, ..disk }));
            if form.flag("start")?.unwrap_or(true) {
                compute.pass_through("STARTING", "STARTED", self.options.transition_time);
            }
        }
        Ok(compute)
    }

    /// The vendor's clients send JSON, and a server takes only a mapping.
    fn user_data(&self, text: &str) -> Answer<String> {
        let Ok(mut data) = serde_json::from_str::<Map<String, Value>>(text) else {
            return refuse(400, "userdata must be a mapping");
        };
        if self.options.adds_user_data {
            data.insert("manage_etc_hosts".into(), true.into());
        }
        Ok(Value::from(data).to_string())
    }

    /// Applies `action` to `compute`, or gives `None` if it belongs elsewhere.
    pub fn lifecycle(&mut self, action: &str, compute: &mut Compute, form: &Form) -> Answer<Option<Value>> {
        let delay = self.options.transition_time;
        let started = compute.tech_status == "STARTED";
        match action {
            "start" => {
                require(compute.status == "ENABLED", "Compute is not enabled")?;
                require(matches!(compute.tech_status, "STOPPED" | "DOWN"), "Compute is not stopped")?;
                compute.recent.need_reboot = false;
                for (_, disk) in self.disks.iter_mut().filter(|(id, _)| compute.disks.contains(id)) {
                    disk.size = disk.next_size.take().unwrap_or(disk.size);
                }
                compute.pass_through("STARTING", "STARTED", delay);
            }
            "stop" => {
                require(!compute.is_stopped(), "Compute is already stopped")?;
                let hears = started && !compute.ignores_shutdown;
                if form.flag("force")?.unwrap_or(false) || hears {
                    compute.pass_through("STOPPING", "STOPPED", delay);
                }
            }
            "pause" => {
                require(started, "Compute is not running")?;
                compute.pass_through("PAUSING", "PAUSED", delay);
            }
            "resume" => {
                require(compute.tech_status == "PAUSED", "Compute is not paused")?;
                compute.tech_status = "STARTED";
            }
            "reboot" | "reset" | "powerCycle" => require(started, "Compute is not running")?,
            "enable" => {
                require(compute.status != "ENABLED", "Compute is already enabled")?;
                compute.status = "ENABLED";
            }
            "disable" => {
                require(compute.status == "ENABLED", "Compute is not enabled")?;
                (compute.status, compute.tech_status) = ("DISABLED", "STOPPED");
            }
            "delete" => self.delete(compute, form)?,
            "restore" => {
                require(compute.status == "DELETED", "Compute is not in the recycle bin")?;
                compute.status = "DISABLED";
                return Ok(Some(json!("restored")));
            }
            "moveToRg" => {
                let (group, name) =
                    (form.number("rgId")?, form.optional_text("name").unwrap_or(&compute.name));
                self.require_free_name(group, name)?;
                (compute.rg_id, compute.name) = (group, name.into());
                self.around_a_stop(compute, form, "autostart")?;
            }
            "redeploy" => self.redeploy(compute, form)?,
            "snapshotCreate" => {
                let label = form.text("label")?;
                require(compute.snapshots.iter().all(|set| set.label != label), "Label is already in use")?;
                let guid = uuid::Uuid::new_v4().to_string();
                let (disks, timestamp) = (compute.disks.clone(), Timestamp::now().as_second());
                compute.snapshots.push(Snapshot {
                    disks,
                    guid: guid.clone(),
                    label: label.into(),
                    timestamp,
                });
                return Ok(Some(guid.into()));
            }
            "snapshotDelete" => drop(compute.snapshots.remove(snapshot(compute, form.text("label")?)?)),
            "snapshotRollback" => {
                snapshot(compute, form.text("label")?)?;
                require(compute.is_stopped(), "Compute must be stopped")?;
            }
            _ => return Ok(None),
        }
        Ok(Some(json!(true)))
    }

    pub fn require_free_name(&self, group: i64, name: &str) -> Answer<()> {
        require(RESOURCE_GROUPS.contains(&group), &format!("Resource group {group} not found"))?;
        let holds =
            |other: &Compute| other.rg_id == group && other.name == name && other.status != "DESTROYED";
        if self.computes.values().any(holds) {
            refuse(409, format!("Name {name} is already in use"))
        } else {
            Ok(())
        }
    }

    pub fn require_capacity(&self, compute: &Compute) -> Answer<()> {
        require((1..=128).contains(&compute.cpus), "cpu must be from 1 to 128")?;
        require(compute.ram >= 128 && compute.ram % 128 == 0, "ram must be a multiple of 128")?;
        require(compute.ram <= self.options.ram_quota_mb, "Not enough RAM in the resource group's quota")
    }

    /// The policy that a call gives its new disks. Platforms before 4.6 ignore the parameter.
    pub fn policy(&self, form: &Form) -> Answer<Option<i64>> {
        if !self.options.platform_4_6 {
            return Ok(None);
        }
        let id = form.number("storage_policy_id")?;
        let is_enabled = POLICIES.iter().any(|(known, _, status)| (*known, *status) == (id, "ENABLED"));
        require(is_enabled, "Storage policy not found").map(|()| Some(id))
    }

    pub fn add_disk(&mut self, disk: Disk) -> i64 {
        let id = self.next_id();
        self.disks.insert(id, disk);
        id
    }

    fn destroy_disks(&mut self, ids: &[i64]) {
        for (_, disk) in self.disks.iter_mut().filter(|(id, _)| ids.contains(id)) {
            disk.status = "DESTROYED";
        }
    }

    fn around_a_stop(&self, compute: &mut Compute, form: &Form, start_flag: &str) -> Answer<()> {
        require(compute.is_stopped() || form.flag("forceStop")? == Some(true), "Compute must be stopped")?;
        compute.tech_status = if form.flag(start_flag)?.unwrap_or(false) { "STARTED" } else { "STOPPED" };
        Ok(())
    }

    fn delete(&mut self, compute: &mut Compute, form: &Form) -> Answer<()> {
        let permanently = form.flag("permanently")?.unwrap_or(true);
        require(permanently || compute.status != "DELETED", "Compute is already deleted")?;
        if form.flag("detachDisks")?.unwrap_or(false) {
            compute.disks.retain(|id| self.disks[id].boot);
        }
        (compute.status, compute.tech_status) =
            (if permanently { "DESTROYED" } else { "DELETED" }, "STOPPED");
        if permanently {
            self.destroy_disks(&std::mem::take(&mut compute.disks));
            compute.interfaces.clear();
            compute.pci_devices.clear();
        }
        Ok(())
    }

    fn redeploy(&mut self, compute: &mut Compute, form: &Form) -> Answer<()> {
        compute.image_id = form.optional_number("imageId")?.unwrap_or(compute.image_id);
        let mut disk = boot_disk(compute.image_id, form.optional_number("diskSize")?)?;
        disk.policy = self.policy(form)?;
        let fate = match form.optional_text("dataDisks") {
            Some(_) => form.one_of("dataDisks", &["KEEP", "DETACH", "DESTROY"])?,
            None => "DETACH",
        };
        self.around_a_stop(compute, form, "autoStart")?;
        let (boot, data): (Vec<i64>, Vec<i64>) = compute.disks.iter().partition(|id| self.disks[id].boot);
        if let Some(old) = boot.first().map(|id| &self.disks[id]) {
            (disk.sep_id, disk.pool) = (old.sep_id, old.pool.clone());
        }
        self.destroy_disks(&boot);
        compute.disks = vec![self.add_disk(disk)];
        match fate {
            "KEEP" => compute.disks.extend(data),
            "DESTROY" => self.destroy_disks(&data),
            _ => {}
        }
        compute.snapshots.clear();
        compute.pass_through("STOPPED", compute.tech_status, self.options.transition_time);
        compute.status = "REDEPLOYING";
        Ok(())
    }

    pub fn clone_compute(&mut self, id: i64, form: &Form) -> Answer<Compute> {
        let source = &self.compute(form.number("computeId")?)?.clone();
        require(!source.is_gone(), "Compute is deleted")?;
        let name = form.text("name")?;
        self.require_free_name(source.rg_id, name)?;
        self.policy(form)?;
        form.optional_text("snapshotName").map(|label| snapshot(source, label)).transpose()?;
        let mut copy = Compute {
            id,
            name: name.into(),
            tech_status: "STOPPED",
            settles: None,
            clone_reference: source.id,
            created: Timestamp::now().as_second(),
            disks: source.disks.iter().map(|id| self.add_disk(self.disks[id].clone())).collect(),
            interfaces: Vec::new(),
            forwards: Vec::new(),
            snapshots: Vec::new(),
            pci_devices: Default::default(),
            ..source.clone()
        };
        for nic in &source.interfaces {
            let mtu = (nic.net_type == "DPDK").then_some(nic.mtu);
            self.connect(&mut copy, &nic.net_type, nic.net_id, None, mtu)?;
        }
        Ok(copy)
    }
}

fn boot_disk(image: i64, size: Option<i64>) -> Answer<Disk> {
    let Some((.., least)) = IMAGES.into_iter().find(|(id, ..)| *id == image) else {
        return refuse(404, format!("Image {image} not found"));
    };
    require(size.is_none_or(|size| size >= least), "Boot disk is smaller than the image")?;
    Ok(Disk { boot: true, ..Disk::new("bootdisk", size.unwrap_or(least)) })
}

fn snapshot(compute: &Compute, label: &str) -> Answer<usize> {
    let position = compute.snapshots.iter().position(|set| set.label == label);
    position.map_or_else(|| refuse(404, format!("Snapshot {label} not found")), Ok)
}
