//! Disks, networks, port forwards, PCI devices and the CD drive.

use serde_json::{Value, json};

use super::form::{Answer, Form, refuse, require};
use super::model::{CD_IMAGES, Cloud, Compute, Disk, Forward, Interface, NETWORKS, PCI_DEVICES};

const MAX_DATA_DISKS: usize = 12;
const MAX_NETWORKS: usize = 8;

impl Cloud {
    /// Applies `action` to `compute`, or gives `None` if it belongs elsewhere.
    pub fn devices(&mut self, action: &str, compute: &mut Compute, form: &Form) -> Answer<Option<Value>> {
        match action {
            "diskAdd" => {
                self.require_room_for_disk(compute)?;
                // Names are not checked, so a blind repeat makes a second disk.
                let mut disk = Disk::new(form.text("diskName")?, form.number("size")?);
                disk.desc = form.optional_text("desc").unwrap_or_default().into();
                disk.sep_id = form.optional_number("sepId")?.unwrap_or(disk.sep_id);
                disk.pool = form.optional_text("pool").map_or(disk.pool, Into::into);
                disk.policy = self.policy(form)?;
                let id = self.add_disk(disk);
                compute.disks.push(id);
                return Ok(Some(id.into()));
            }
            "diskAttach" => {
                let id = form.number("diskId")?;
                self.require_room_for_disk(compute)?;
                require(self.disks.get(&id).is_some_and(|disk| disk.status == "CREATED"), "Disk not found")?;
                let is_free = self.disks[&id].shareable || self.holder_of(id).is_none();
                require(is_free && !compute.disks.contains(&id), "Disk is already attached")?;
                compute.disks.push(id);
            }
            "diskDetach" => {
                let id = form.number("diskId")?;
                require(
                    compute.disks.contains(&id) && !self.disks[&id].boot,
                    "No such data disk is attached",
                )?;
                require(compute.is_stopped(), "Compute must be stopped")?;
                compute.disks.retain(|other| *other != id);
            }
            "diskResize" => {
                require(compute.disks.contains(&form.number("diskId")?), "Disk is not attached")?;
                self.grow_disk(form, false)?;
            }
            "netAttach" => {
                let (kind, id) = (form.text("netType")?, form.number("netId")?);
                let hot_pluggable = !compute.interfaces.is_empty() && matches!(kind, "VINS" | "EXTNET");
                require(hot_pluggable || compute.is_stopped(), "Compute must be stopped")?;
                self.connect(compute, kind, id, form.optional_text("ipAddr"), form.optional_number("mtu")?)?;
                return Ok(compute.interfaces.last().map(|nic| self.interface_record(nic)));
            }
            "netDetach" => {
                let (mac, address) = (form.optional_text("mac"), form.optional_text("ipAddr"));
                let fits = |nic: &Interface| mac.map_or(address == Some(&nic.address), |mac| mac == nic.mac);
                let Some(position) = compute.interfaces.iter().position(fits) else {
                    return refuse(400, "No such interface");
                };
                let nic = compute.interfaces.remove(position);
                let hot_pluggable = matches!(nic.net_type.as_str(), "VINS" | "EXTNET");
                require(hot_pluggable || compute.is_stopped(), "Compute must be stopped")?;
                compute.forwards.retain(|rule| rule.local_ip != nic.address);
            }
            "pfwAdd" => return self.forward(compute, form).map(Some),
            "pfwDel" => {
                let id = form.number("ruleId")?;
                require(compute.forwards.iter().any(|rule| rule.id == id), "No such rule")?;
                compute.forwards.retain(|rule| rule.id != id);
            }
            "attachPciDevice" => {
                let id = form.number("deviceId")?;
                let free = self.computes.values().all(|other| !other.pci_devices.contains(&id));
                require(PCI_DEVICES.contains(&id) && free, "Device is not available")?;
                require(compute.is_stopped(), "Compute must be stopped")?;
                compute.pci_devices.insert(id);
            }
            "detachPciDevice" => {
                require(compute.is_stopped(), "Compute must be stopped")?;
                require(compute.pci_devices.remove(&form.number("deviceId")?), "Device is not attached")?;
            }
            "cdInsert" => {
                require(compute.recent.cd_image_id == 0, "The drive is not empty")?;
                compute.recent.cd_image_id = form.number("cdromId")?;
                require(CD_IMAGES.contains(&compute.recent.cd_image_id), "CD image not found")?;
            }
            "cdEject" => require(std::mem::take(&mut compute.recent.cd_image_id) != 0, "The drive is empty")?,
            _ => return Ok(None),
        }
        Ok(Some(json!(true)))
    }

    pub fn grow_disk(&mut self, form: &Form, shows_later: bool) -> Answer<()> {
        let size = form.number("size")?;
        let Some(disk) = self.disks.get_mut(&form.number("diskId")?) else {
            return refuse(404, "Disk not found");
        };
        require(size > disk.size, "The new size must be larger")?;
        if shows_later {
            disk.next_size = Some(size);
        } else {
            disk.size = size;
        }
        Ok(())
    }

    pub fn connect(
        &mut self,
        compute: &mut Compute,
        kind: &str,
        net_id: i64,
        address: Option<&str>,
        mtu: Option<i64>,
    ) -> Answer<()> {
        let known_kind = !self.options.platform_3 || matches!(kind, "VINS" | "EXTNET");
        require(
            known_kind && NETWORKS.contains(&(kind, net_id)),
            &format!("Network {kind} {net_id} not found"),
        )?;
        require(compute.interfaces.len() < MAX_NETWORKS, "Too many interfaces")?;
        require(mtu.is_none_or(|mtu| kind == "DPDK" && (1..=9216).contains(&mtu)), "Bad mtu")?;
        let serial = self.next_id();
        let (high, low) = (serial / 250, serial % 250 + 2);
        let address = address.map_or_else(|| format!("10.{net_id}.{high}.{low}"), Into::into);
        let others = self.computes.values().filter(|other| other.id != compute.id);
        let mut in_use = others.flat_map(|other| &other.interfaces).chain(&compute.interfaces);
        require(in_use.all(|nic| nic.address != address), &format!("Address {address} is in use"))?;
        let mac = format!("52:54:00:00:{high:02x}:{low:02x}");
        compute.interfaces.push(Interface {
            net_type: kind.into(),
            net_id,
            address,
            mac,
            mtu: mtu.unwrap_or(1500),
        });
        Ok(())
    }

    fn require_room_for_disk(&self, compute: &Compute) -> Answer<()> {
        let data_disks = compute.disks.iter().filter(|id| !self.disks[id].boot).count();
        require(data_disks < MAX_DATA_DISKS, "Too many disks")
    }

    fn forward(&mut self, compute: &mut Compute, form: &Form) -> Answer {
        let Some(nic) = compute.interfaces.iter().find(|nic| nic.net_type == "VINS") else {
            return refuse(400, "Compute is not connected to a ViNS");
        };
        let start = form.number("publicPortStart")?;
        let end = form.optional_number("publicPortEnd")?.filter(|end| *end != -1).unwrap_or(start);
        let protocol = form.one_of("proto", &["tcp", "udp"])?;
        require(0 < start && start <= end && end <= 65535, "Bad port range")?;
        let overlaps = |rule: &Forward| {
            rule.protocol == protocol && rule.public_port_start <= end && start <= rule.public_port_end
        };
        require(!compute.forwards.iter().any(overlaps), "Port is already forwarded")?;
        let id = self.next_id();
        compute.forwards.push(Forward {
            id,
            local_ip: nic.address.clone(),
            local_port: form.number("localBasePort")?,
            protocol: protocol.into(),
            public_port_start: start,
            public_port_end: end,
            vm_id: compute.id,
        });
        Ok(id.into())
    }
}
