//! The cloud-init seed. A change makes a new volume, since the guest or a snapshot may hold the old one.

use vmjobs_engine::change;
use vmjobs_schemas::{
    Failure, Patch, Sensitive, VmSpec,
    spec::{Address, CloudInit},
};

use super::draft::Draft;
use crate::libvirt::model::{
    Definition, Format, SEED_SERIAL, Write,
    chores::{self, Task},
    network,
    seed::{self, Seed},
    volume,
    xml::{Element, Paths},
};

pub fn show(definition: &Definition, state: &mut VmSpec) {
    state.cloud_init = Patch::observed(definition.seed().and(definition.notes().cloud_init));
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let path = draft.definition.seed();
    let stored = path.as_ref().and_then(|path| draft.seen.seeds.get(path));
    let had = match stored {
        Some(Ok(settings)) => Some(settings.clone()),
        Some(Err(unreadable)) if draft.spec.cloud_init != Patch::Null => return Err(unreadable.clone()),
        _ if path.is_some() => Some(draft.definition.notes().cloud_init.unwrap_or_default()),
        // In place of the seed that it goes without, or cloud-init would leave it the source's name and host keys.
        _ => (draft.vm().is_none() && !draft.seen.foreign_seeds.is_empty()).then(CloudInit::default),
    };
    let kept =
        if draft.vm().is_some() { had.clone() } else { had.clone().map(|it| inherited(it, draft.spec)) };
    let wanted = match &draft.spec.cloud_init {
        Patch::Absent => kept,
        Patch::Null => None,
        Patch::Value(patch) => Some(merged(draft, patch, kept.unwrap_or_default())?),
    };
    // A clone needs an identity of its own, and addresses go by a NIC's MAC address.
    let is_missing = stored.is_none() && draft.spec.cloud_init.value().is_some();
    // A rebuilt VM must not keep its image's host keys.
    let has_other_disk = stored.is_some()
        && draft
            .definition
            .notes()
            .chores
            .is_some_and(|mut it| it.disown_other_disks(draft.definition.boot_disk()));
    let is_current = !is_missing
        && !has_other_disk
        && draft.vm().is_some_and(|vm| {
            // Without a config, cloud-init has written one of its own for the first NIC's.
            let network = |definition: &Definition| {
                let first = definition.nics().into_iter().next().map(|nic| nic.mac);
                (first, had.as_ref().and_then(|had| network::config(had, definition)))
            };
            network(&vm.domain.next) == network(&draft.definition)
        });
    if wanted == had && (is_current || had.is_none()) {
        return Ok(());
    }

    let secrets = |settings: &Option<CloudInit>| {
        let settings = settings.clone().unwrap_or_default();
        [("password", settings.password), ("user_data", settings.user_data)]
    };
    // A clone's result must not tell whether its password is its source's.
    let own = had.clone().filter(|_| draft.vm().is_some());
    for ((name, from), (_, to)) in secrets(&own).into_iter().zip(secrets(&wanted)).filter(|(a, b)| a != b) {
        let [from, to] = [from, to].map(|secret| secret.value().map(|_| Sensitive::HIDDEN));
        draft.unseen.push(change(format!("cloud_init.{name}"), from, to));
    }
    let shown =
        wanted.clone().map(|it| CloudInit { password: Patch::Absent, user_data: Patch::Absent, ..it });
    let is_clone = draft.is_clone();
    draft
        .definition
        .note(|notes| (notes.cloud_init, notes.dhcp_by_mac) = (shown, notes.dhcp_by_mac || is_clone));
    note_chores(draft, &had.unwrap_or_default(), wanted.as_ref());
    match wanted {
        Some(settings) => make_seed(draft, &settings)?,
        None => draft.remove_drive(|drive| drive.is_seed()),
    }
    Ok(())
}

/// What a clone takes from its source's settings. libvirt has no templates, so the login is always another VM's,
/// and so is a fixed address.
fn inherited(source: CloudInit, spec: &VmSpec) -> CloudInit {
    let is_fixed = |ip: &Patch<String>| ip.value().is_some_and(|ip| network::is_fixed(ip));
    let mut addresses = source.addresses;
    for (nic, address) in &mut addresses {
        let Patch::Value(address) = address else { continue };
        let asked = spec
            .cloud_init
            .value()
            .and_then(|it| it.addresses.get(nic)?.value().cloned())
            .unwrap_or_default();
        // A clone that is given an address of its own keeps the gateway.
        if is_fixed(&address.ip) && !is_fixed(&asked.ip) {
            (address.ip, address.gateway) = (Patch::Value("dhcp".into()), Patch::Absent);
        }
        if is_fixed(&address.ip6) && !is_fixed(&asked.ip6) {
            (address.ip6, address.gateway6) = (Patch::Value("auto".into()), Patch::Absent);
        }
    }
    CloudInit {
        addresses,
        nameservers: source.nameservers,
        search_domain: source.search_domain,
        ..CloudInit::default()
    }
}

/// A clone's disks are its source's, so it too has to shed the login that it does not inherit.
fn note_chores(draft: &mut Draft<'_>, had: &CloudInit, wanted: Option<&CloudInit>) {
    let (noted, seed) = (draft.definition.notes().chores, draft.definition.seed());
    let live = draft.vm().and_then(|vm| vm.domain.live.as_ref());
    let is_running_with_it = seed.is_some() && live.is_some_and(|live| live.seed() == seed);
    let catch_up = seed.filter(|_| noted.is_none()).map(|path| Task::CatchUp(seed::instance(&path).into()));
    let is_first_seed = noted.is_none() && catch_up.is_none();
    let mut chores = noted.unwrap_or_default();
    chores.add(live.filter(|_| is_first_seed).and_then(|live| Task::adopt(live.boot_disk())), draft.marker);
    chores.disown_other_disks(draft.definition.boot_disk());
    if is_running_with_it {
        chores.note_delivery();
    }
    let mut tasks = Task::between(had, wanted.unwrap_or(&CloudInit::default()));
    // With no seed the guest does nothing, and a later one must not lock a password that has been set since.
    tasks.retain(|task| match task {
        Task::RemoveKey(_) => true,
        Task::LockPassword(_) => wanted.is_some(),
        _ => wanted.is_some() && draft.vm().is_some(),
    });
    chores.add(catch_up.filter(|_| draft.vm().is_some()).into_iter().chain(tasks), draft.marker);
    chores.add(draft.is_clone().then_some(Task::SetMachineId(draft.at.vm)), draft.marker);
    wanted.inspect(|wanted| chores.spare_keys_of(wanted));

    // User data can switch vendor data off.
    let may_ignore_chores =
        |it: &CloudInit| it.user_data.value().is_some_and(|raw| raw.expose().contains("vendor_data"));
    if wanted.is_none_or(may_ignore_chores) {
        let names = chores::keys(had);
        draft.keys_left =
            chores.undelivered_keys().map(|key| names.get(key).unwrap_or(key).clone()).collect();
    }
    draft.definition.note(|notes| notes.chores = Some(chores));
}

fn make_seed(draft: &mut Draft<'_>, settings: &CloudInit) -> Result<(), Failure> {
    // It is the instance id too: only under a new one does cloud-init configure the network again.
    let instance = format!("{}{}", seed::prefix(draft.at.vm), volume::tag(draft.marker));
    let volume = draft.place("spec.cloud_init", draft.pool, &format!("{instance}.img"), seed::BYTES)?;
    let create = draft.at.plan_volume(&volume, Format::Raw, None, "create the cloud-init seed".into());
    let fill = Write::FillSeed {
        path: volume.path.clone(),
        seed: Seed::new(settings, &draft.definition, &instance),
    };
    draft.seed = vec![create, draft.at.plan(fill, "fill the cloud-init seed")];

    if draft.definition.seed().is_none() {
        let mut slots = ('b'..='z').rev().map(|letter| format!("vd{letter}"));
        let slot = slots.find(|slot| draft.definition.drives().all(|drive| drive.slot() != *slot));
        let slot = slot.ok_or_else(|| Failure::invalid("spec.cloud_init", "no slot is free for the seed"))?;
        // Read-only, or snapshots would refuse a raw disk.
        let disk =
            Element::new("disk").with("@type", "file").with("driver/@type", "raw").with("readonly", "");
        let disk = disk.with("target/@dev", slot).with("target/@bus", "virtio").with("serial", SEED_SERIAL);
        draft.definition.0.entry("devices").push(disk);
    }
    let devices = draft.definition.0.entry("devices").children_mut();
    for disk in devices.filter(|device| device.value("serial").as_deref() == Some(SEED_SERIAL)) {
        disk.set("source/@file", &volume.path);
    }
    Ok(())
}

fn merged(draft: &Draft<'_>, patch: &CloudInit, had: CloudInit) -> Result<CloudInit, Failure> {
    let mut addresses = had.addresses.clone();
    for (nic, address) in &patch.addresses {
        let old = addresses.remove(nic).and_then(|old| old.over(None));
        let Some(address) = address.value() else { continue };
        if old.is_none() && draft.definition.nics().iter().all(|other| other.name != *nic) {
            let path = format!("spec.cloud_init.addresses.{nic}");
            return Err(Failure::invalid(path, "the VM has no NIC of this name"));
        }
        let old = old.unwrap_or_default();
        let address = Address {
            ip: laid(&address.ip, old.ip),
            gateway: laid(&address.gateway, old.gateway),
            ip6: laid(&address.ip6, old.ip6),
            gateway6: laid(&address.gateway6, old.gateway6),
        };
        addresses.insert(nic.clone(), address.into());
    }
    let keys = patch.ssh_keys.as_ref().map(|keys| keys.iter().map(|key| key.trim().into()).collect());
    let merged = CloudInit {
        hostname: laid(&patch.hostname, had.hostname),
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
        let why = if patch.user_data.is_absent() {
            "the VM has raw user data, which replaces `user`, `password` and `ssh_keys`; set it to null"
        } else {
            "this would replace the VM's `user`, `password` and `ssh_keys`; set those to null too"
        };
        return Err(Failure::invalid("spec.cloud_init.user_data", why));
    }
    if merged.addresses.is_empty() && !(merged.nameservers.is_absent() && merged.search_domain.is_absent()) {
        let why = "`nameservers` and `search_domain` need an entry here, if only `ip: dhcp`";
        return Err(Failure::invalid("spec.cloud_init.addresses", why));
    }
    Ok(merged)
}

/// `patch` over `had`, with no null left in it.
fn laid<T: Clone>(patch: &Patch<T>, had: Patch<T>) -> Patch<T> {
    Patch::observed(patch.clone().over(had.over(None)))
}
