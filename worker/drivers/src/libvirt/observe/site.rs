//! What a host offers, as far as one job's spec refers to it.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::Fault;
use vmjobs_schemas::{Action, Code, Failure, Job};

use super::{domain::Vm, storage::Volume};
use crate::libvirt::{
    client::{Command, Host, found, names},
    definition::Source,
    xml::Element,
};

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub node: String,
    /// Where a disk goes unless the job says.
    pub default_pool: String,
    /// The folder of each pool that keeps its volumes as files.
    pub folders: BTreeMap<String, String>,
    /// Those that exist, by the job's name for them.
    pub images: BTreeMap<String, Volume>,
    /// Each network, and whether a card on it can have a VLAN tag.
    pub networks: BTreeMap<String, bool>,
    /// The `<domainCapabilities>` for this kind of VM. libvirt itself checks a processor only at start.
    pub capabilities: Element,
}

impl Host {
    /// `base` is the VM that is being changed or cloned.
    pub async fn site(&self, job: &Job, pool: &str, base: Option<&Vm>) -> Result<Site, Fault> {
        let spec = job.vm_spec();
        let mut site = Site { node: self.name.clone(), default_pool: pool.into(), ..Site::default() };
        let disks = || spec.disks.iter().filter_map(|(slot, disk)| Some((slot, disk.value()?)));
        let new_disks = || disks().filter(|(slot, _)| base.is_none_or(|vm| !vm.disks.contains_key(*slot)));
        let copies = job.action == Action::Rebuild || job.params.from.is_some();

        let mut pools: BTreeSet<_> = disks().filter_map(|(_, disk)| disk.storage.clone()).collect();
        pools.extend(job.params.storage.clone());
        let own = base.into_iter().flat_map(|vm| vm.disks.values()).filter_map(|disk| disk.volume.as_ref());
        pools.extend(own.filter(|_| copies).map(|volume| volume.pool.clone()));
        let hardware = !spec.cpu.is_absent() || !spec.nics.is_empty() || !spec.cloud_init.is_absent();
        if base.is_some() && !copies && !hardware && new_disks().next().is_none() {
            return Ok(site);
        }
        pools.insert(pool.into());

        let mut commands = vec![capabilities(job, base)];
        commands.extend(pools.iter().map(|pool| Command::new("pool-dumpxml").with("pool", pool)));
        commands.extend((!spec.nics.is_empty()).then(|| Command::new("net-list").flags(&["name"])));
        let mut answers = self.read(commands).await?.into_iter();
        site.capabilities = Element::parse(&answers.next().expect("one for each command")?)?;
        for (name, answer) in pools.into_iter().zip(answers.by_ref()) {
            let Some(pool) = found(answer)?.as_deref().map(Element::parse).transpose()? else { continue };
            if matches!(pool.attribute("type"), Some("dir" | "fs" | "netfs")) {
                site.folders.extend(pool.value("target/path").map(|folder| (name, folder)));
            }
        }
        // A host without the network driver has no networks, and can still have bridges.
        let networks = answers.next().and_then(Result::ok).unwrap_or_default();
        for xml in self
            .read(names(&networks).map(|it| Command::new("net-dumpxml").with("network", it)).collect())
            .await?
        {
            let network = Element::parse(&xml?)?;
            let tags = network.find("virtualport").is_some()
                || matches!(network.value("forward/@mode").as_deref(), Some("hostdev" | "passthrough"));
            site.networks.extend(network.value("name").map(|name| (name, tags)));
        }

        let boot = spec.image.iter().filter(|_| base.is_none() || job.action == Action::Rebuild);
        let images: Vec<_> = boot.chain(new_disks().filter_map(|(_, disk)| disk.image.as_ref())).collect();
        for image in images {
            let (pool, name) = image.split_once('/').unwrap_or((pool, image));
            // virsh would try such a name as a path, in any pool.
            if pool.is_empty() || name.contains('/') {
                let message = format!("`{image}` is not an image: write `volume` or `pool/volume`");
                return Err(Failure::new(Code::InvalidSpec, message).into());
            }
            let source = Source::Volume { pool: pool.into(), name: name.into() };
            site.images.extend(self.discover(pool, &source).await?.map(|volume| (image.clone(), volume)));
        }
        Ok(site)
    }
}

fn capabilities(job: &Job, base: Option<&Vm>) -> Command {
    let of_base = |path| base.and_then(|vm| vm.domain.next.0.value(path));
    let asked = || job.vm_spec().libvirt.as_ref()?.machine.clone();
    let options = [
        ("virttype", of_base("@type")),
        ("arch", of_base("os/type/@arch")),
        ("emulatorbin", of_base("devices/emulator")),
        ("machine", of_base("os/type/@machine").or_else(asked)),
    ];
    let given = options.into_iter().filter_map(|(option, value)| Some((option, value?)));
    given.fold(Command::new("domcapabilities"), |command, (option, value)| command.with(option, value))
}
