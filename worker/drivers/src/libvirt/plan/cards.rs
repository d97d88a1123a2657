//! Network cards.

use std::collections::BTreeMap;

use vmjobs_schemas::{Code, Failure, Patch, spec::Nic};

use super::draft::Draft;
use crate::libvirt::{definition::Card, xml::Element};

/// libvirt takes any word for a model, and QEMU then fails to start.
const MODELS: [&str; 8] = [
    "virtio",
    "virtio-transitional",
    "virtio-non-transitional",
    "e1000",
    "e1000e",
    "igb",
    "rtl8139",
    "vmxnet3",
];

impl Draft<'_> {
    pub fn apply_cards(&mut self) -> Result<(), Failure> {
        let before = self.definition.clone();
        let cards = before.cards();
        let mut names: BTreeMap<_, _> =
            cards.iter().map(|card| (card.name.clone(), card.mac.clone())).collect();
        for (name, wanted) in &self.spec.nics {
            let old = cards.iter().find(|card| card.name == *name);
            let new = wanted.value().map(|nic| self.card(name, old, nic)).transpose()?;
            match new.as_ref().and_then(|card| card.value("mac/@address")) {
                Some(mac) => names.insert(name.clone(), mac),
                None => names.remove(name),
            };
            let devices = self.definition.0.entry("devices");
            match (old, new) {
                (Some(old), Some(new)) => {
                    devices
                        .children_mut()
                        .find(|device| *device == old.element)
                        .into_iter()
                        .for_each(|it| *it = new.clone());
                }
                (Some(old), None) => devices.remove(|device| device == old.element),
                (None, Some(new)) => devices.push(new),
                (None, None) => {}
            }
        }
        if self.definition != before {
            let by_mac: BTreeMap<_, _> =
                names.iter().map(|(name, mac)| (mac.clone(), name.clone())).collect();
            if by_mac.len() < names.len() {
                return Err(Failure::invalid("spec.nics", "two cards would have the same MAC address"));
            }
            self.definition.note(|notes| notes.nics = by_mac);
        }
        Ok(())
    }

    /// In QEMU's range, and the same in every round of this job.
    pub fn new_mac(&self, card: &str) -> String {
        let [a, b, c, ..] = self.unique(&format!("card {card}")).into_bytes();
        format!("52:54:00:{a:02x}:{b:02x}:{c:02x}")
    }

    fn card(&self, name: &str, old: Option<&Card<'_>>, wanted: &Nic) -> Result<Element, Failure> {
        let path = |field: &str| format!("spec.nics.{name}.{field}");
        let fresh = || {
            Element::new("interface").with("mac/@address", self.new_mac(name)).with("model/@type", "virtio")
        };
        let mut card = old.map_or_else(fresh, |old| old.element.clone());
        let had = old.map(Card::link);
        let (had_network, had_vlan) = had.map_or((None, None), |link| (link.network, link.vlan));

        if let Some(mac) = &wanted.mac {
            card.set("mac/@address", mac.to_lowercase());
        }
        let model = match &wanted.model {
            Patch::Absent => None,
            model => Some(model.value().map_or("virtio", String::as_str)),
        };
        if let Some(model) = model.filter(|model| card.value("model/@type").as_deref() != Some(model)) {
            if !MODELS.contains(&model) {
                return Err(Failure::invalid(
                    path("model"),
                    format_args!("expected one of {}", MODELS.join(", ")),
                ));
            }
            card.set("model/@type", model);
        }
        let network = wanted.network.as_ref().filter(|network| had_network.as_ref() != Some(network));
        match network {
            Some(network) => self.connect(&mut card, network, &path("network"))?,
            None if old.is_none() => return Err(Failure::invalid(path("network"), "a new card needs this")),
            None => {}
        }

        let vlan = wanted.vlan.over(had_vlan);
        if vlan.is_some() && (vlan != had_vlan || network.is_some()) && !self.can_tag(&card) {
            let why = "libvirt tags only on an Open vSwitch or SR-IOV network";
            return Err(Failure::unsupported(path("vlan"), why));
        }
        if vlan != had_vlan {
            card.unset("vlan");
            vlan.inspect(|tag| card.set("vlan/tag/@id", tag));
        }
        Ok(card)
    }

    fn connect(&self, card: &mut Element, network: &str, path: &str) -> Result<(), Failure> {
        let was_bridge = card.attribute("type") == Some("bridge");
        card.unset("source");
        let is_device =
            |name: &str| (1..16).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_graphic());
        match network.strip_prefix("bridge:") {
            Some(bridge) if is_device(bridge) => {
                card.set("@type", "bridge");
                card.set("source/@bridge", bridge);
            }
            None if network == "user" => card.set("@type", "user"),
            None if self.observed.site.networks.contains_key(network) => {
                card.set("@type", "network");
                card.set("source/@network", network);
            }
            _ => {
                let message = format!("{path}: expected an active libvirt network, `bridge:NAME` or `user`");
                return Err(Failure::new(Code::NotFound, message));
            }
        }
        // It says what kind of bridge the old one was.
        if was_bridge && card.attribute("type") != Some("bridge") {
            card.unset("virtualport");
        }
        Ok(())
    }

    fn can_tag(&self, card: &Element) -> bool {
        let network = card.value("source/@network").and_then(|name| self.observed.site.networks.get(&name));
        network == Some(&true)
            || card.find("virtualport").is_some()
            || card.attribute("type") == Some("hostdev")
    }
}
