//! Reading one domain.

use std::{collections::BTreeMap, net::IpAddr};

use sha2::{Digest, Sha256};
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure, Power};

use super::storage::Volume;
use crate::libvirt::{
    client::{Command, Host, field, found, names},
    definition::Definition,
    xml::Element,
};

/// A domain on one host.
#[derive(Clone, Debug)]
pub struct Domain {
    pub node: String,
    pub uuid: Uuid,
    /// What it next starts from, secrets included, so that defining it again loses none.
    pub next: Definition,
    /// Of `next`, as libvirt printed it.
    pub digest: String,
    /// What runs, if anything does.
    pub live: Option<Definition>,
    pub power: Power,
    /// libvirt is in the middle of an operation on it.
    pub busy: bool,
    pub persistent: bool,
    pub autostart: bool,
    /// It is off, with its memory in a file that the next start restores.
    pub saved: bool,
    /// Oldest first.
    pub snapshots: Vec<String>,
    pub current_snapshot: Option<String>,
}

/// A domain, with what lies outside its XML.
#[derive(Clone, Debug)]
pub struct Vm {
    pub domain: Domain,
    /// By slot.
    pub disks: BTreeMap<String, Backing>,
    pub addresses: Vec<String>,
}

/// What is known of a disk's data. Of a file that is missing, nothing is.
#[derive(Clone, Debug, Default)]
pub struct Backing {
    pub capacity: Option<u64>,
    /// `None` outside any pool.
    pub volume: Option<Volume>,
}

impl Host {
    /// Every domain, with its name.
    pub async fn domains(&self) -> Result<Vec<(Uuid, String)>, Fault> {
        let listing = self.run(Command::new("list").flags(&["all", "uuid", "name"])).await?;
        let entry =
            |line: &str| line.split_once(' ').and_then(|(id, name)| Some((id.parse().ok()?, name.into())));
        Ok(names(&listing).filter_map(entry).collect())
    }

    pub async fn domain(&self, uuid: Uuid) -> Result<Option<Domain>, Fault> {
        let on = |name, flags: &[&str]| Command::on(name, uuid).flags(flags);
        let [next, live, info, state, control, snapshots, times, current] = self
            .read_each([
                on("dumpxml", &["inactive", "security-info"]),
                on("dumpxml", &[]),
                on("dominfo", &[]),
                on("domstate", &["reason"]),
                on("domcontrol", &[]),
                on("snapshot-list", &["topological", "name"]),
                on("snapshot-list", &["topological"]),
                on("snapshot-current", &["name"]),
            ])
            .await?;
        // virsh says the same of a domain that is not there as of a lookup that failed.
        if next.is_err() && self.domains().await?.iter().all(|(other, _)| *other != uuid) {
            return Ok(None);
        }
        let (next, info, state) = (next?, info?, state?);
        let (digest, next) = (hex::encode(Sha256::digest(&next)), Definition(Element::parse(&next)?));
        // Failing an id, virsh tries the same text as a name.
        if next.uuid() != Some(uuid) {
            return Ok(None);
        }
        let (power, live) = (power(&state), Definition(Element::parse(&live?)?));
        if power != Power::Stopped && live.run().is_none() {
            return Err(Fault::Transient(Failure::new(Code::Busy, "the domain started while it was read")));
        }
        let occupied = control.is_ok_and(|it| it.starts_with("occupied") || it.starts_with("background"));
        Ok(Some(Domain {
            node: self.name.clone(),
            uuid,
            next,
            digest,
            live: Some(live).filter(|_| power != Power::Stopped),
            power,
            busy: occupied || state.contains("starting up"),
            persistent: field(&info, "Persistent") == Some("yes"),
            autostart: field(&info, "Autostart") == Some("enable"),
            saved: field(&info, "Managed save") == Some("yes"),
            snapshots: oldest_first(&snapshots?, &times?),
            current_snapshot: current.ok().map(|name| name.trim().into()),
        }))
    }

    pub async fn complete(&self, domain: Domain) -> Result<Vm, Fault> {
        let sources = domain.next.disks().filter_map(|disk| Some((disk.slot(), disk.source()?)));
        let sources: Vec<_> = sources.collect();
        let about_disks = sources.iter().flat_map(|(slot, source)| {
            let [pool, volume] = Volume::queries(source);
            [pool, volume, Command::on("domblkinfo", domain.uuid).with("device", slot)]
        });
        let about_addresses = address_sources(&domain)
            .map(|source| Command::on("domifaddr", domain.uuid).with("source", source));
        let mut answers = self.read(about_disks.chain(about_addresses).collect()).await?.into_iter();

        let mut disks = BTreeMap::new();
        for (slot, source) in sources {
            let [pool, volume, info] = std::array::from_fn(|_| answers.next().expect("one for each command"));
            let volume = Volume::from_answers(found(pool)?, found(volume)?)?;
            // The guest's own disk is the authority, unless its slot still holds another.
            let is_this = domain
                .live
                .as_ref()
                .is_none_or(|live| live.disk(&slot).and_then(|it| it.source()) == Some(source));
            let seen = info.ok().filter(|_| is_this).and_then(|info| field(&info, "Capacity")?.parse().ok());
            let capacity = seen.or(volume.as_ref().map(|volume| volume.capacity));
            disks.insert(slot, Backing { capacity, volume });
        }
        // A source that fails, such as an agent that is not up yet, knows no address.
        let addresses = answers.flatten().map(|table| addresses(&table)).find(|found| !found.is_empty());
        Ok(Vm { domain, disks, addresses: addresses.unwrap_or_default() })
    }
}

/// From the output of `domstate --reason`.
pub fn power(state: &str) -> Power {
    match state.split('(').next().unwrap_or_default().trim() {
        _ if state.contains("starting up") => Power::Unknown,
        "running" | "idle" | "in shutdown" => Power::Running,
        "paused" | "pmsuspended" => Power::Paused,
        "shut off" => Power::Stopped,
        _ => Power::Unknown,
    }
}

/// Most trusted first.
fn address_sources(domain: &Domain) -> impl Iterator<Item = &'static str> {
    let is_agent = |channel: &Element| {
        channel.value("target/@name").as_deref() == Some("org.qemu.guest_agent.0")
            && channel.value("target/@state").as_deref() == Some("connected")
    };
    let live = domain.live.as_ref().filter(|_| domain.power == Power::Running);
    let has_agent = live.is_some_and(|live| live.devices("channel").any(is_agent));
    let has_tap = live.is_some_and(|live| live.devices("interface").any(|it| it.find("target").is_some()));
    [("agent", has_agent), ("lease", has_tap), ("arp", has_tap)].into_iter().filter(|it| it.1).map(|it| it.0)
}

/// Those in the table of `domifaddr` at which another machine could reach the guest.
pub fn addresses(table: &str) -> Vec<String> {
    let listed =
        table.lines().filter_map(|row| row.split_whitespace().last()?.split('/').next()?.parse().ok());
    let is_useful = |address: &IpAddr| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    };
    listed.filter(is_useful).map(|address| address.to_string()).collect()
}

/// Times are in whole seconds, so within one the order of descent decides.
pub fn oldest_first(parents_first: &str, table: &str) -> Vec<String> {
    // Each row ends with the date, the time, the zone and the state.
    let time = |row: &str| {
        let words: Vec<_> = row.split_whitespace().rev().skip(2).take(2).collect();
        words.into_iter().rev().collect::<String>()
    };
    let times = names(table).map(time).chain(std::iter::repeat("newer than the table".into()));
    let mut snapshots: Vec<_> = times.zip(names(parents_first)).collect();
    snapshots.sort_by(|a, b| a.0.cmp(&b.0));
    snapshots.into_iter().map(|(_, name)| name.into()).collect()
}
