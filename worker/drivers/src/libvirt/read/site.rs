//! Reads what a host offers, as far as one spec refers to it. A spec that refers to nothing costs no call.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Patch, VmSpec};

use crate::libvirt::{
    client::{Command, Host, names},
    fields,
    model::{
        Site, Source, Vm,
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
}

impl Host {
    pub async fn site(&self, pool: &str, wanted: &Wanted<'_>) -> Result<Site, Fault> {
        let Wanted { spec, origin, makes_boot_disk, storage } = *wanted;
        let mut site = Site { node: self.name.clone(), default_pool: pool.into(), ..Site::default() };
        let disks = || spec.disks.iter().filter_map(|(slot, disk)| Some((slot, disk.value()?)));
        let is_new = |slot| origin.is_none_or(|vm| vm.domain.next.disk(slot).is_none());
        let new_disks: Vec<_> = disks().filter(|(slot, _)| is_new(slot)).map(|(_, disk)| disk).collect();
        let has_cpu = origin.is_some_and(|vm| fields::has_cpu(&vm.domain.next, spec));
        let may_need_seed = !spec.nics.is_empty() || matches!(spec.cloud_init, Patch::Value(_));
        if has_cpu && !makes_boot_disk && !may_need_seed && new_disks.is_empty() {
            return Ok(site);
        }

        let mut pools: BTreeSet<_> = disks().filter_map(|(_, disk)| disk.storage.clone()).collect();
        pools.extend(storage.into_iter().chain([pool]).map(String::from));
        let own = origin.into_iter().flat_map(|vm| vm.backings.values()).filter_map(|it| it.volume.as_ref());
        pools.extend(own.filter(|_| makes_boot_disk).map(|volume| volume.pool.clone()));

        let mut commands = vec![capabilities(spec, origin)];
        commands.extend(pools.iter().map(|pool| Command::new("pool-dumpxml").with("pool", pool)));
        commands.extend((!spec.nics.is_empty()).then(|| Command::new("net-list").flags(&["name"])));
        let mut answers = self.read(commands).await?.into_iter();
        site.capabilities = Some(xml::parse(&answers.next().expect("one for each command")?)?);
        for (name, answer) in pools.into_iter().zip(answers.by_ref()) {
            let Some(dump) = self.found_pool(&name, answer).await? else { continue };
            let pool = xml::parse(&dump)?;
            if matches!(pool.attribute("type"), Some("dir" | "fs" | "netfs")) {
                site.folders.extend(pool.value("target/path").map(|folder| (name, folder)));
            }
        }
        // A host without the network driver has no networks, and can still have bridges.
        let networks = answers.next().and_then(Result::ok).unwrap_or_default();
        for dump in self
            .read(names(&networks).map(|it| Command::new("net-dumpxml").with("network", it)).collect())
            .await?
        {
            let network = xml::parse(&dump?)?;
            let tags = network.find("virtualport").is_some()
                || matches!(network.value("forward/@mode").as_deref(), Some("hostdev" | "passthrough"));
            site.networks.extend(network.value("name").map(|name| (name, tags)));
        }

        let boot = spec.image.iter().filter(|_| makes_boot_disk);
        let images: Vec<_> = boot.chain(new_disks.iter().filter_map(|disk| disk.image.as_ref())).collect();
        for image in images {
            let Some((pool, name)) = site.locate(image) else { continue };
            let volume =
                self.discover(pool, &Source::Volume { pool: pool.into(), name: name.into() }).await?;
            site.images.extend(volume.map(|volume| (image.clone(), volume)));
        }
        Ok(site)
    }
}

fn capabilities(spec: &VmSpec, origin: Option<&Vm>) -> Command {
    let of_origin = |path| origin.and_then(|vm| vm.domain.next.0.value(path));
    let asked = || spec.libvirt.as_ref()?.machine.clone();
    let options = [
        ("virttype", of_origin("@type")),
        ("arch", of_origin("os/type/@arch")),
        ("emulatorbin", of_origin("devices/emulator")),
        ("machine", of_origin("os/type/@machine").or_else(asked)),
    ];
    let given = options.into_iter().filter_map(|(option, value)| Some((option, value?)));
    given.fold(Command::new("domcapabilities"), |command, (option, value)| command.with(option, value))
}
