//! The cloud-init seed. A change makes a new volume, since the guest or a snapshot may hold the old one.

use vmjobs_engine::{Planned, change};
use vmjobs_schemas::{
    Failure, Patch, Sensitive,
    spec::{Address, CloudInit},
};

use super::{At, draft::Draft};
use crate::libvirt::{
    definition::SEED_SERIAL,
    seed::{self, Seed},
    steps::{Format, Step, Write},
    xml::Element,
};

pub(super) fn delete(at: &At, path: &str) -> Planned<Step> {
    at.step(Write::DeleteVolume { path: path.into() }, "delete a cloud-init seed")
}

impl Draft<'_> {
    pub fn apply_cloud_init(&mut self) -> Result<(), Failure> {
        let noted = self.definition.seed().map(|_| self.definition.notes().cloud_init.unwrap_or_default());
        let had = noted.map(|noted| self.observed.seed.clone().unwrap_or(noted));
        let wanted = match &self.spec.cloud_init {
            Patch::Absent => had.clone(),
            Patch::Null => None,
            Patch::Value(patch) => Some(self.merged(patch, had.clone().unwrap_or_default())?),
        };
        // A clone needs an identity of its own, and addresses go by a card's MAC address.
        let is_current = self.observed.vm.as_ref().is_some_and(|vm| {
            let network = |definition| had.as_ref().and_then(|had| seed::network_config(had, definition));
            network(&vm.domain.next) == network(&self.definition)
        });
        if wanted == had && (is_current || had.is_none()) {
            return Ok(());
        }

        let secrets = |settings: &Option<CloudInit>| {
            let settings = settings.clone().unwrap_or_default();
            [("password", settings.password), ("user_data", settings.user_data)]
        };
        for ((name, from), (_, to)) in secrets(&had).into_iter().zip(secrets(&wanted)).filter(|(a, b)| a != b)
        {
            let [from, to] = [from, to].map(|secret| secret.value().map(|_| Sensitive::HIDDEN));
            self.unseen.push(change(format!("cloud_init.{name}"), from, to));
        }
        let shown =
            wanted.clone().map(|it| CloudInit { password: Patch::Absent, user_data: Patch::Absent, ..it });
        self.definition.note(|notes| notes.cloud_init = shown);
        match wanted {
            Some(settings) => self.make_seed(&settings)?,
            None => self.remove_drive(|drive| drive.is_seed()),
        }
        Ok(())
    }

    fn make_seed(&mut self, settings: &CloudInit) -> Result<(), Failure> {
        // It is the instance id too: under a new one, cloud-init applies the settings again.
        let instance = format!("{}{}", seed::prefix(self.at.vm), self.suffix());
        let pool = self.request.job.params.storage.as_ref().unwrap_or(&self.observed.site.default_pool);
        let volume = self.place(pool, format!("{instance}.img"), seed::BYTES)?;
        let create = Write::CreateVolume {
            pool: volume.pool,
            name: volume.name,
            format: Format::Raw,
            capacity: volume.capacity,
            from: None,
        };
        let fill = Write::FillSeed {
            path: volume.path.clone(),
            seed: Seed::new(settings, &self.definition, &instance),
        };
        self.seed = vec![
            self.at.step(create, "create the cloud-init seed"),
            self.at.step(fill, "fill the cloud-init seed"),
        ];

        if self.definition.seed().is_none() {
            let mut slots = ('b'..='z').rev().map(|letter| format!("vd{letter}"));
            let slot = slots.find(|slot| self.definition.drives().all(|drive| drive.slot() != *slot));
            let slot =
                slot.ok_or_else(|| Failure::invalid("spec.cloud_init", "no slot is free for the seed"))?;
            // Read-only, or snapshots would refuse a raw disk.
            let disk =
                Element::new("disk").with("@type", "file").with("driver/@type", "raw").with("readonly", "");
            let disk =
                disk.with("target/@dev", slot).with("target/@bus", "virtio").with("serial", SEED_SERIAL);
            self.definition.0.entry("devices").push(disk);
        }
        let devices = self.definition.0.entry("devices").children_mut();
        for disk in devices.filter(|device| device.value("serial").as_deref() == Some(SEED_SERIAL)) {
            disk.set("source/@file", &volume.path);
        }
        Ok(())
    }

    fn merged(&self, patch: &CloudInit, mut had: CloudInit) -> Result<CloudInit, Failure> {
        if patch.user_data.value().is_some() {
            (had.user, had.password, had.ssh_keys) = Default::default();
        }
        let mut addresses = had.addresses.clone();
        for (card, address) in &patch.addresses {
            let old = addresses.remove(card).and_then(|old| old.over(None));
            let Some(address) = address.value() else { continue };
            if old.is_none() && self.definition.cards().iter().all(|other| other.name != *card) {
                let path = format!("spec.cloud_init.addresses.{card}");
                return Err(Failure::invalid(path, "the VM has no card of this name"));
            }
            let old = old.unwrap_or_default();
            let address = Address {
                ip: laid(&address.ip, old.ip),
                gateway: laid(&address.gateway, old.gateway),
                ip6: laid(&address.ip6, old.ip6),
                gateway6: laid(&address.gateway6, old.gateway6),
            };
            addresses.insert(card.clone(), address.into());
        }
        let keys = patch.ssh_keys.as_ref().map(|keys| keys.iter().map(|key| key.trim().into()).collect());
        let merged = CloudInit {
            user: laid(&patch.user, had.user),
            password: laid(&patch.password, had.password),
            ssh_keys: laid(&keys, had.ssh_keys),
            addresses,
            nameservers: laid(&patch.nameservers, had.nameservers),
            search_domain: laid(&patch.search_domain, had.search_domain),
            user_data: laid(&patch.user_data, had.user_data),
        };
        let has_account =
            !(merged.user.is_absent() && merged.password.is_absent() && merged.ssh_keys.is_absent());
        if has_account && !merged.user_data.is_absent() {
            let why =
                "the VM has raw user data, which replaces `user`, `password` and `ssh_keys`; set it to null";
            return Err(Failure::invalid("spec.cloud_init.user_data", why));
        }
        if merged.addresses.is_empty()
            && !(merged.nameservers.is_absent() && merged.search_domain.is_absent())
        {
            let why = "`nameservers` and `search_domain` need an entry here, if only `ip: dhcp`";
            return Err(Failure::invalid("spec.cloud_init.addresses", why));
        }
        Ok(merged)
    }
}

/// `patch` over `had`, with no null left in it.
fn laid<T: Clone>(patch: &Patch<T>, had: Patch<T>) -> Patch<T> {
    Patch::observed(patch.clone().over(had.over(None)))
}
