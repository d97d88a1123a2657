//! Disks, and the volumes behind them.

use vmjobs_engine::change;
use vmjobs_schemas::{Code, Failure, Patch, Size, spec::Disk};

use super::draft::Draft;
use crate::libvirt::{
    definition::Drive,
    observe::{domain::Backing, storage::Volume},
    steps::{Format, Write},
    xml::Element,
};

impl<'a> Draft<'a> {
    pub fn apply_disks(&mut self) -> Result<(), Failure> {
        for (slot, wanted) in &self.spec.disks {
            let path = format!("spec.disks.{slot}");
            let taken = self.definition.drives().find(|drive| drive.slot() == *slot).map(Drive::is_disk);
            match (wanted, taken) {
                (_, Some(false)) => {
                    return Err(Failure::invalid(path, "this slot holds a CD-ROM or the seed"));
                }
                (Patch::Value(disk), Some(true)) => self.grow(slot, disk)?,
                (Patch::Value(disk), None) => {
                    let image = disk.image.as_ref().map(|image| self.image(&format!("{path}.image"), image));
                    self.add_disk(slot, image.transpose()?)?;
                }
                (_, Some(true)) => self.remove_drive(|drive| drive.slot() == *slot),
                (_, None) => {}
            }
        }
        Ok(())
    }

    pub fn image(&self, path: &str, name: &str) -> Result<&'a Volume, Failure> {
        let missing = || {
            let pool = &self.observed.site.default_pool;
            let full = if name.contains('/') { name.into() } else { format!("{pool}/{name}") };
            Failure::new(Code::NotFound, format_args!("{path}: there is no volume {full}"))
        };
        self.observed.site.images.get(name).ok_or_else(missing)
    }

    pub fn remove_drive(&mut self, unwanted: impl Fn(Drive<'_>) -> bool) {
        self.definition.0.entry("devices").remove(|device| device.name == "disk" && unwanted(Drive(device)));
    }

    pub fn add_disk(&mut self, slot: &str, from: Option<&Volume>) -> Result<(), Failure> {
        let is_numbered = |letters: &str| {
            (1..=2).contains(&letters.len()) && letters.bytes().all(|it| it.is_ascii_lowercase())
        };
        let bus = match slot.split_at_checked(2) {
            Some(("vd", letters)) if is_numbered(letters) => "virtio",
            Some(("sd", letters)) if is_numbered(letters) => self.bus_for_sd(),
            _ => {
                let why = "a new disk needs a slot such as `vdb` or `sdb`";
                return Err(Failure::invalid(format_args!("spec.disks.{slot}"), why));
            }
        };
        // With the serial number, the guest finds it under /dev/disk/by-id in whatever order it counts disks.
        let disk =
            Element::new("disk").with("@device", "disk").with("target/@dev", slot).with("serial", slot);
        self.definition.0.entry("devices").push(disk.with("target/@bus", bus));
        let pool = self.request.job.params.storage.as_ref().unwrap_or(&self.observed.site.default_pool);
        self.give_new_volume(slot, pool, from, 0)
    }

    fn bus_for_sd(&self) -> &'static str {
        let has_scsi = self.definition.devices("controller").any(|it| it.attribute("type") == Some("scsi"));
        if has_scsi { "scsi" } else { "sata" }
    }

    /// Points the disk in `slot` at a new volume. What the spec says of the disk outranks `pool` and `least`.
    pub fn give_new_volume(
        &mut self,
        slot: &str,
        pool: &str,
        from: Option<&Volume>,
        least: u64,
    ) -> Result<(), Failure> {
        let path = format!("spec.disks.{slot}");
        let asked = self.spec.disks.get(slot).and_then(Patch::value).cloned().unwrap_or_default();
        let copied = from.map(|volume| volume.capacity);
        let capacity = match (asked.size, copied) {
            (Some(size), _) => checked_size(&path, size, copied.unwrap_or_default())?,
            (None, Some(copied)) => copied.max(least),
            (None, None) => return Err(Failure::invalid(path, "a new disk needs a `size` or an `image`")),
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let owner: String = self.definition.name().chars().take(64).map(plain).collect();
        let name = format!("{owner}-{slot}-{}.qcow2", self.suffix());
        let volume = self.place(asked.storage.as_deref().unwrap_or(pool), name, capacity)?;

        let create = Write::CreateVolume {
            pool: volume.pool.clone(),
            name: volume.name.clone(),
            format: Format::Qcow2,
            capacity: copied.unwrap_or(capacity),
            from: from.map(|volume| volume.path.clone()),
        };
        self.volumes.push(self.at.step(create, format!("create {slot} as {}/{}", volume.pool, volume.name)));
        if copied.is_some_and(|copied| copied < capacity) {
            let grow = Write::GrowVolume { path: volume.path.clone(), size: capacity };
            self.volumes.push(self.at.step(grow, format!("grow {slot}")));
        }

        let devices = self.definition.0.entry("devices").children_mut();
        for disk in devices.filter(|device| device.name == "disk" && Drive(device).slot() == slot) {
            ["source", "backingStore", "auth", "encryption"].into_iter().for_each(|old| disk.unset(old));
            // By path, not by pool and name, which AppArmor's helper cannot follow.
            disk.set("@type", "file");
            disk.set("source/@file", &volume.path);
            disk.set("driver/@name", "qemu");
            disk.set("driver/@type", "qcow2");
        }
        self.backings.insert(slot.into(), Backing { capacity: Some(capacity), volume: Some(volume) });
        Ok(())
    }

    /// Where a new volume will be.
    pub fn place(&self, pool: &str, name: String, capacity: u64) -> Result<Volume, Failure> {
        let site = &self.observed.site;
        let folder = site.folders.get(pool).ok_or_else(|| {
            Failure::new(
                Code::NotFound,
                format_args!("{} has no pool `{pool}` of type dir, fs or netfs", site.node),
            )
        })?;
        Ok(Volume {
            pool: pool.into(),
            path: format!("{}/{name}", folder.trim_end_matches('/')),
            name,
            capacity,
        })
    }

    fn grow(&mut self, slot: &str, wanted: &Disk) -> Result<(), Failure> {
        let path = format!("spec.disks.{slot}");
        let backing = self.backings.get(slot).cloned().unwrap_or_default();
        if wanted.storage.is_some() && wanted.storage.as_ref() != backing.volume.as_ref().map(|it| &it.pool) {
            return Err(Failure::unsupported(
                format_args!("{path}.storage"),
                "a disk cannot move to another pool",
            ));
        }
        let Some(size) = wanted.size else { return Ok(()) };
        let Some(capacity) = backing.capacity else {
            return Err(Failure::new(Code::InvalidState, format_args!("{path}: its volume is missing")));
        };
        if checked_size(&path, size, capacity)? == capacity {
            return Ok(());
        }
        let source = self.definition.disk(slot).and_then(Drive::source);
        let live = self.observed.vm.as_ref().and_then(|vm| vm.domain.live.as_ref()?.disk(slot));
        let write = match backing.volume {
            // QEMU has the file open, so it must be the one to change it.
            _ if live.is_some_and(|disk| disk.source() == source) => {
                Write::GrowDisk { slot: slot.into(), size: size.bytes() }
            }
            Some(volume) => Write::GrowVolume { path: volume.path, size: size.bytes() },
            None => {
                return Err(Failure::unsupported(
                    path,
                    "a disk outside any pool grows only while the VM runs",
                ));
            }
        };
        let changed = [change(format!("disks.{slot}.size"), Size::from_bytes(capacity), size)];
        self.growth.push(self.at.step(write, format!("grow {slot}")).changing(changed));
        Ok(())
    }
}

fn checked_size(path: &str, size: Size, had: u64) -> Result<u64, Failure> {
    let refuse = |why: String| Err(Failure::invalid(format_args!("{path}.size"), why));
    match size.bytes() {
        bytes if bytes < had => {
            refuse(format!("a disk cannot shrink from {} to {size}", Size::from_bytes(had)))
        }
        bytes if bytes > had && !bytes.is_multiple_of(1024) => refuse("must be a whole number of KiB".into()),
        bytes => Ok(bytes),
    }
}
