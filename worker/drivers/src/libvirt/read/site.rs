//! Reads what a host offers, as far as one job refers to it. A spec that refers to nothing costs no call.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::Fault;
use vmjobs_schemas::{Patch, VmSpec};

use crate::libvirt::{
    client::{Command, Host, field, names},
    fields,
    model::{
        Bridge, Network, Pool, Site, Source, Vm,
        xml::{self, Paths},
    },
};

pub struct Wanted<'a> {
    pub spec: &'a VmSpec,
    /// The VM that is being changed or cloned.
    pub origin: Option<&'a Vm>,
    /// Whether the VM is new or rebuilt.
    pub makes_boot_disk: bool,
    /// The pool for a clone's disks.
    pub storage: Option<&'a str>,
    /// Whether the VM has run with this spec, so that it is known to fit.
    pub reverting: bool,
}

impl Host {
    pub async fn site(&self, pool: &str, wanted: &Wanted<'_>) -> Result<Site, Fault> {
        let Wanted { spec, origin, makes_boot_disk, storage, reverting } = *wanted;
        let mut site = Site { node: self.name.clone(), default_pool: pool.into(), ..Site::default() };
        if !reverting && fields::may_raise_memory(origin.map(|vm| &vm.domain.next), spec) {
            site.memory = self.memory().await;
        }
        let disks = || spec.disks.iter().filter_map(|(slot, disk)| Some((slot, disk.value()?)));
        let is_new = |slot| origin.is_none_or(|vm| vm.domain.next.disk(slot).is_none());
        let new_disks: Vec<_> = disks().filter(|(slot, _)| is_new(slot)).map(|(_, disk)| disk).collect();
        let has_cpu = origin.is_some_and(|vm| fields::has_cpu(&vm.domain.next, spec));
        let may_need_seed = !spec.nics.is_empty() || matches!(spec.cloud_init, Patch::Value(_));
        let names_boot =
            !spec.cdroms.is_empty() || spec.firmware.value().is_some() || spec.tpm.value().is_some();
        if has_cpu
            && !makes_boot_disk
            && !may_need_seed
            && new_disks.is_empty()
            && !names_boot
            && !spec.names_filters()
        {
            return Ok(site);
        }
        site.capabilities = Some(xml::parse(&self.ask(capabilities(spec, origin)).await?)?);

        let copied = origin.filter(|_| makes_boot_disk);
        let asked = spec.nics.values().filter_map(|nic| nic.value()?.network.clone());
        let had = copied.iter().flat_map(|vm| vm.domain.next.nics()).filter_map(|nic| nic.link().network);
        let links: Vec<_> = asked.chain(had).collect();
        if !spec.nics.is_empty() || !links.is_empty() || spec.names_filters() {
            self.add_links(&mut site, &links).await?;
        }
        if spec.names_filters() {
            site.no_filters = self.filter_names().await?.err().map(|fault| fault.to_string());
        }

        let boot = spec.image.iter().filter(|_| makes_boot_disk);
        let media = spec.cdroms.values().filter_map(|drive| drive.value()?.image.value());
        let images: Vec<_> =
            boot.chain(new_disks.iter().filter_map(|disk| disk.image.as_ref())).chain(media).collect();
        for image in images {
            let Some((pool, name)) = site.locate(image) else { continue };
            let volume =
                self.discover(pool, &Source::Volume { pool: pool.into(), name: name.into() }).await?;
            site.images.extend(volume.map(|volume| (image.clone(), volume)));
        }

        let own =
            || copied.into_iter().flat_map(|vm| vm.backings.values()).filter_map(|it| it.volume.as_ref());
        let mut pools: BTreeSet<_> = disks().filter_map(|(_, disk)| disk.storage.clone()).collect();
        pools.extend(storage.into_iter().chain([pool]).map(String::from));
        pools.extend(own().map(|volume| volume.pool.clone()));
        let most = own().chain(site.images.values()).map(|it| it.allocation).fold(0, u64::saturating_add);
        site.pools = self.pools(&pools, most).await?;
        Ok(site)
    }

    /// In bytes.
    pub async fn memory(&self) -> Option<u64> {
        let stats = self.ask(Command::new("nodememstats")).await.ok()?;
        Some(kib(&stats, "total")?.saturating_mul(1024))
    }

    /// Those of `wanted` in which volumes can be made. libvirt counts a pool's room only when it rereads it, so it
    /// is made to where that seems less than `most`.
    pub async fn pools(&self, wanted: &BTreeSet<String>, most: u64) -> Result<BTreeMap<String, Pool>, Fault> {
        let active: Vec<_> = self.file_pools().await?.into_iter().filter(|it| wanted.contains(it)).collect();
        let dump = |name: &String| Command::new("pool-dumpxml").with("pool", name);
        let mut pools = BTreeMap::new();
        for (name, answer) in active.iter().zip(self.read(active.iter().map(dump).collect()).await?) {
            let Some(text) = self.found_pool(name, answer).await? else { continue };
            let mut pool = xml::parse(&text)?;
            if pool.number("available").is_some_and(|free: u64| free < most) {
                let refresh = Command::new("pool-refresh").with("pool", name);
                let [_, text] = self.read_each([refresh, dump(name)]).await?;
                pool = xml::parse(&text?)?;
            }
            let free = pool.number("available").unwrap_or(u64::MAX);
            pools.extend(pool.value("target/path").map(|folder| (name.clone(), Pool { folder, free })));
        }
        Ok(pools)
    }

    /// Every network, and the bridges among `links`, which are as a spec's `network` names them.
    pub async fn add_links(&self, site: &mut Site, links: &[String]) -> Result<(), Fault> {
        // A host without the network driver has no networks, and can still have bridges.
        let [networks] = self.read_each([Command::new("net-list").flags(&["name"])]).await?;
        let networks = networks.unwrap_or_default();
        let dumps = names(&networks).map(|it| Command::new("net-dumpxml").with("network", it)).collect();
        let mut of_networks = Vec::new();
        for dump in self.read(dumps).await? {
            let network = xml::parse(&dump?)?;
            let (port, mode) = (network.value("virtualport/@type"), network.value("forward/@mode"));
            let tags = port.is_some() || matches!(mode.as_deref(), Some("hostdev" | "passthrough"));
            let kind =
                if port.as_deref() == Some("openvswitch") { Bridge::OpenVSwitch } else { Bridge::Linux };
            of_networks.extend(network.value("bridge/@name").map(|name| (name, kind)));
            let is_routed = network.find("forward").is_some()
                && matches!(mode.as_deref(), None | Some("nat" | "route" | "open"));
            let is_linux_bridge = port.is_none() && network.find("bridge").is_some();
            site.networks.extend(
                network.value("name").map(|name| (name, Network { tags, is_linux_bridge, is_routed, port })),
            );
        }
        let named: Vec<_> = links.iter().filter_map(|link| link.strip_prefix("bridge:")).collect();
        if !named.is_empty() {
            site.bridges =
                self.bridges(&named).await?.map(|found| of_networks.into_iter().chain(found).collect());
        }
        Ok(())
    }

    /// `None` if the host has no driver for its interfaces.
    async fn bridges(&self, named: &[&str]) -> Result<Option<BTreeMap<String, Bridge>>, Fault> {
        let [Ok(table)] = self.read_each([Command::new("iface-list").flags(&["all"])]).await? else {
            return Ok(None);
        };
        let devices: Vec<_> = names(&table).filter_map(|row| row.split_whitespace().next()).collect();
        let present: Vec<_> = named.iter().copied().filter(|name| devices.contains(name)).collect();
        let dumps =
            present.iter().map(|name| Command::new("iface-dumpxml").with("interface", name)).collect();
        // libvirt shows a bridge of Open vSwitch as any other device, so only its datapath tells that there are some.
        let other = if devices.contains(&"ovs-system") { Bridge::OpenVSwitch } else { Bridge::Other };
        let mut bridges = BTreeMap::new();
        for (name, dump) in present.iter().zip(self.read(dumps).await?) {
            // It cannot describe a bridge that has a port of a kind that it does not know.
            let Ok(dump) = dump else { return Ok(None) };
            let is_linux = xml::parse(&dump)?.attribute("type") == Some("bridge");
            bridges.insert((*name).to_owned(), if is_linux { Bridge::Linux } else { other });
        }
        Ok(Some(bridges))
    }
}

/// An amount in the output of `nodememstats`.
pub fn kib(stats: &str, name: &str) -> Option<u64> {
    field(stats, name)?.trim_end_matches("KiB").trim().parse().ok()
}

fn capabilities(spec: &VmSpec, origin: Option<&Vm>) -> Command {
    let of_origin = |path| origin.and_then(|vm| vm.domain.next.0.value(path));
    let asked = || fields::new_machine(spec);
    let options = [
        ("virttype", of_origin("@type")),
        ("arch", of_origin("os/type/@arch")),
        ("emulatorbin", of_origin("devices/emulator")),
        ("machine", of_origin("os/type/@machine").or_else(asked)),
    ];
    let given = options.into_iter().filter_map(|(option, value)| Some((option, value?)));
    given.fold(Command::new("domcapabilities"), |command, (option, value)| command.with(option, value))
}
