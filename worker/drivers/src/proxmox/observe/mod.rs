//! Reading all that a plan needs, and no more: a simple update takes two calls.

mod directory;
mod hints;
mod placement;
mod vm;

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use serde_json::{Map, Value};
use vmjobs_engine::{Fault, Look, Purpose, Readiness, View};
use vmjobs_schemas::{Action, Code, Failure, Job, Resource, WaitFor};

pub use self::{
    directory::Directory,
    placement::{Claims, NewVm, Source},
    vm::Vm,
};
use super::{
    Proxmox,
    client::Snapshot,
    config::{is_cloud_init, tags},
};
use crate::common::power_in_state;

/// What the driver saw. Beyond `vm`, a field is filled only for the jobs that need it.
#[derive(Debug, Default)]
pub struct Observed {
    pub(super) vm: Option<Vm>,
    /// Where and from what to make the VM, if there is none.
    pub(super) new: Option<NewVm>,
    /// The node to migrate to.
    pub(super) destination: Option<String>,
    /// Oldest first.
    pub(super) snapshots: Vec<Snapshot>,
    /// Another VM that has the name which the spec asks for.
    pub(super) name_holder: Option<u32>,
    /// A token never counts as root, not even root's.
    pub(super) is_root: bool,
    /// The volume for each image that the spec names, or why there is none.
    images: BTreeMap<String, Result<String, Failure>>,
    addresses: Vec<IpAddr>,
    awaits_address: bool,
}

impl Observed {
    pub(super) fn image(&self, name: &str) -> Result<&str, Failure> {
        let unchecked = || Failure::new(Code::NotFound, format_args!("image {name} was not looked for"));
        self.images.get(name).ok_or_else(unchecked)?.as_deref().map_err(Failure::clone)
    }

    pub(super) fn view(&self) -> Option<View> {
        let vm = self.vm.as_ref()?;
        let mut details = details(vm.config.flag("template"), vm.config.get("tags"));
        details.extend(vm.lock().map(|lock| ("lock".into(), lock.into())));
        details.extend(vm.ha.clone().map(|state| ("ha".into(), state.into())));
        let resource = Resource {
            id: vm.id.to_string(),
            uid: vm.uid(),
            name: vm.name().map(String::from),
            node: Some(vm.node.clone()),
            power: Some(vm.power),
            addresses: self.addresses.iter().map(ToString::to_string).collect(),
            details,
        };
        let mut state = vm.config.state();
        state.power = power_in_state(vm.power);
        let mut view = View::new(resource, state);
        view.reboot_required = vm.reboot_required();
        if self.awaits_address && !vm.in_force.has_agent() && vm.config.static_addresses().is_empty() {
            view.readiness = Readiness::Failed(no_way_to_an_address());
        }
        Some(view)
    }
}

pub fn no_way_to_an_address() -> Failure {
    Failure::invalid(
        "params.wait_for",
        "an address needs the guest agent (proxmox.agent), or a fixed one in cloud_init",
    )
}

impl Proxmox {
    pub(super) async fn look(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        let (job, began) = (look.job, Instant::now());
        let mut observed = Observed {
            vm: match look.pin.and_then(|pin| pin.id.parse().ok()) {
                Some(id) => self.directory.by_id(&self.client, id).await?,
                None => self.find("vm", job.subject()).await?,
            },
            awaits_address: job.params.wait_for == Some(WaitFor::Address),
            ..Observed::default()
        };
        if let Some(vm) = observed.vm.as_mut().filter(|vm| vm.is_up()) {
            let reads = job.action == Action::Read;
            if (reads || !job.vm_spec().cloud_init.is_absent()) && vm.in_force.has_cloud_init_drive() {
                let rows = self.client.cloud_init(&vm.node, vm.id).await?.into_iter();
                let staged = rows.filter(|row| row.is_staged() && is_cloud_init(&row.key));
                vm.staged_cloud_init = staged.map(|row| row.key).collect();
            }
            if !vm.in_force.has_agent() {
                observed.addresses = vm.config.static_addresses();
            } else if reads || observed.awaits_address {
                observed.addresses = self.reported_addresses(vm, observed.awaits_address).await?;
            }
        }
        if look.purpose == Purpose::Plan {
            Box::pin(self.look_further(look, began, &mut observed)).await?;
        }
        Ok(observed)
    }

    async fn look_further(
        &self,
        look: &Look<'_>,
        began: Instant,
        observed: &mut Observed,
    ) -> Result<(), Fault> {
        let job = look.job;
        match (&observed.vm, job.action) {
            (None, Action::Create | Action::Clone | Action::Ensure) if look.pin.is_none() => {
                observed.new = Some(self.place_new(look, began).await?);
            }
            (Some(vm), Action::Migrate) => observed.destination = Some(self.place_moved(look, vm).await?),
            (Some(vm), Action::Snapshot | Action::DeleteSnapshot | Action::Rollback | Action::Rebuild) => {
                observed.snapshots = self.client.snapshots(&vm.node, vm.id).await?;
            }
            _ => {}
        }
        let node = observed.vm.as_ref().map(|vm| &vm.node).or(observed.new.as_ref().map(|new| &new.node));
        let Some(node) = node.filter(|_| job.action.takes_spec()) else { return Ok(()) };
        observed.is_root = self.client.user().await? == "root@pam";
        for image in images(job, observed.vm.as_ref()) {
            let volume = match self.volume_of(image, node).await {
                Err(Fault::Permanent(failure)) => Err(failure),
                found => Ok(found?),
            };
            observed.images.insert(image.to_owned(), volume);
        }
        let name = job.vm_spec().proxmox.as_ref().and_then(|own| own.name.as_deref());
        if let Some(name) = name.filter(|name| observed.vm.as_ref().and_then(Vm::name) != Some(name)) {
            observed.name_holder = self.directory.by_name(&self.client, name).await?.map(|holder| holder.id);
        }
        Ok(())
    }

    /// The VM with this name or id, which the job gives at `path`.
    async fn find(&self, path: &str, subject: &str) -> Result<Option<Vm>, Fault> {
        if !is_id(subject) {
            return self.directory.by_name(&self.client, subject).await;
        }
        let id = parse_id(path, subject)?;
        if let Some(vm) = self.directory.by_id(&self.client, id).await? {
            return Ok(Some(vm));
        }
        if self.client.is_free(id).await? {
            return Ok(None);
        }
        // It may have been made between the two questions.
        match self.directory.listing(&self.client, Instant::now()).await?.get(&id) {
            Some(guest) if guest.r#type == "qemu" => self.directory.by_id(&self.client, id).await,
            Some(_) => Err(Failure::unsupported(path, format_args!("{id} is a container, not a VM")).into()),
            None => {
                let message = format!("{path}: {id} exists, and the credential lacks VM.Audit on it");
                Err(Failure::new(Code::PermissionDenied, message).into())
            }
        }
    }

    /// The volume that `node` can copy for an image: a volume id, or a template's boot disk.
    async fn volume_of(&self, image: &str, node: &str) -> Result<String, Fault> {
        let missing =
            |why: String| Fault::from(Failure::new(Code::NotFound, format_args!("image {image}: {why}")));
        if let Some((storage, _)) = image.split_once(':') {
            let exists = !image.contains([',', '=']) && self.client.has_volume(node, storage, image).await?;
            return if exists {
                Ok(image.to_owned())
            } else {
                Err(missing(format!("{node} has no such volume")))
            };
        }
        let template = self.find("spec.image", image).await?.filter(|vm| vm.config.flag("template"));
        let template = template.ok_or_else(|| missing("there is no such template".into()))?;
        if template.node != node {
            return Err(missing(format!("the template is on {}, and the VM on {node}", template.node)));
        }
        let disk =
            template.in_force.boot_disk().ok_or_else(|| missing("the template has no boot disk".into()))?;
        Ok(disk.1.volume().to_owned())
    }

    async fn reported_addresses(&self, vm: &Vm, are_needed: bool) -> Result<Vec<IpAddr>, Fault> {
        let mut addresses = match self.client.agent_addresses(&vm.node, vm.id).await {
            Err(fault) if are_needed && fault.failure().code == Code::PermissionDenied => return Err(fault),
            // The agent starts some time after the guest, or never.
            reported => reported.unwrap_or_default(),
        };
        addresses.retain(|address| match address {
            IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        });
        addresses.sort_by_key(IpAddr::is_ipv6);
        Ok(addresses)
    }
}

/// The images that the job may have to import.
fn images<'a>(job: &'a Job, vm: Option<&Vm>) -> Vec<&'a str> {
    let spec = job.vm_spec();
    let new_disks = spec.disks.iter().filter(|(slot, _)| vm.is_none_or(|vm| vm.config.get(slot).is_none()));
    let boot = spec.image.as_deref().filter(|_| vm.is_none() || job.action == Action::Rebuild);
    new_disks.filter_map(|(_, disk)| disk.value()?.image.as_deref()).chain(boot).collect()
}

fn details(is_template: bool, tags: Option<&str>) -> Map<String, Value> {
    let foreign = Some(tags::foreign(tags)).filter(|tags| !tags.is_empty());
    let template = is_template.then(|| ("template".to_owned(), true.into()));
    template.into_iter().chain(foreign.map(|tags| ("tags".to_owned(), tags.into()))).collect()
}

pub fn is_id(subject: &str) -> bool {
    subject.chars().all(|c| c.is_ascii_digit())
}

fn parse_id(path: &str, text: &str) -> Result<u32, Failure> {
    let id = text.parse().ok().filter(|id| (100..=999_999_999).contains(id));
    id.ok_or_else(|| Failure::invalid(path, "an id is a number from 100 to 999999999"))
}
