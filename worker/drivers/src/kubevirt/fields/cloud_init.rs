//! The cloud-init volume. A document that is large, or holds a password or raw user data, is kept in a Secret.
//!
//! cloud-init applies its documents once for each instance id, and KubeVirt gives it the firmware's UUID for that.
//! So a change to the documents comes with a new UUID.

use base64::prelude::{BASE64_STANDARD, Engine};
use vmjobs_engine::change;
use vmjobs_schemas::{Change, Failure, Patch, Sensitive, spec::CloudInit};

use super::{
    cloud_config::{self, Document},
    edit::unless_empty,
    parts::has_new_boot_disk,
};
use crate::{
    kube::Marker,
    kubevirt::{
        model::{CloudInitSource, InstanceSpec, Reference, Secret, Volume, find, put},
        vm::Vm,
    },
};

/// The most that KubeVirt takes inline, for each document.
const INLINE_BYTES: usize = 2048;
pub const VOLUME: &str = "cloudinit";
const USER_KEY: &str = "userdata";
const NO_DOCUMENTS: [Document; 2] = [Document::None, Document::None];

/// The three places where one of the two documents may be.
struct Slot<'a> {
    inline: &'a mut String,
    base64: &'a mut String,
    secret: &'a mut Option<Reference>,
    secret_key: &'static str,
}

/// The user document's, and the network document's.
fn slots(source: &mut CloudInitSource) -> [Slot<'_>; 2] {
    [
        Slot {
            inline: &mut source.user_data,
            base64: &mut source.user_data_base64,
            secret: &mut source.user_data_secret,
            secret_key: USER_KEY,
        },
        Slot {
            inline: &mut source.network_data,
            base64: &mut source.network_data_base64,
            secret: &mut source.network_data_secret,
            secret_key: "networkdata",
        },
    ]
}

impl Slot<'_> {
    fn read(&self, vm: &Vm) -> Document {
        let encoded = match self.secret.as_ref().map(|secret| vm.secrets.get(&secret.name)) {
            Some(None) => return Document::Opaque,
            Some(Some(secret)) => {
                secret.as_ref().and_then(|it| it.data.get(self.secret_key)).map_or("", |it| it)
            }
            None if self.inline.is_empty() => self.base64.as_str(),
            None => return Document::Text(self.inline.clone()),
        };
        match BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(text) if text.is_empty() => Document::None,
            Some(text) => Document::Text(text),
            None => Document::Opaque,
        }
    }

    /// Whether the document is in a Secret that goes when another VM does, as it is after a clone.
    fn is_borrowed(&self, vm: &Vm) -> bool {
        let secret = self.secret.as_ref().and_then(|secret| vm.secrets.get(&secret.name)?.as_ref());
        secret.is_some_and(|secret| !secret.metadata.goes_with(vm.uid()))
    }

    /// Whether everybody who may view the VM would see what no state shows, if the document were inline.
    fn must_hide(&self, document: &Document) -> bool {
        self.secret_key == USER_KEY && cloud_config::hidden_parts(document.clone()) != NO_DOCUMENTS
    }

    fn write(self, document: &Document, secret: &mut Secret) {
        (*self.inline, *self.base64, *self.secret) = Default::default();
        match document {
            Document::Text(text) if text.len() <= INLINE_BYTES && !self.must_hide(document) => {
                self.inline.clone_from(text)
            }
            Document::Text(text) => {
                *self.secret = Some(Reference::to(&secret.metadata.name));
                secret.data.insert(self.secret_key.to_owned(), BASE64_STANDARD.encode(text));
            }
            Document::None | Document::Opaque => {}
        }
    }
}

fn source(template: &InstanceSpec) -> CloudInitSource {
    template.cloud_init_volume().and_then(Volume::cloud_init).cloned().unwrap_or_default()
}

fn documents(vm: &Vm) -> [Document; 2] {
    slots(&mut source(vm.template())).map(|slot| slot.read(vm))
}

/// The Secrets that jobs made for this VM's documents, or for those of the VM that it was cloned from.
pub fn own_secrets(template: &InstanceSpec) -> Vec<String> {
    let source = source(template);
    let secrets = source.user_data_secret.into_iter().chain(source.network_data_secret);
    let mut names =
        Vec::from_iter(secrets.map(|secret| secret.name).filter(|name| Marker::has_named(name, VOLUME)));
    names.dedup();
    names
}

pub fn read(vm: &Vm) -> Option<CloudInit> {
    unless_empty(cloud_config::parse(&documents(vm)))
}

/// The fields that no state shows in which two VMs differ.
pub fn hidden_changes(before: &Vm, after: &Vm) -> Vec<Change> {
    let [old, new] = [before, after].map(documents).map(|[user, _]| cloud_config::hidden_parts(user));
    let hidden = |part: &Document| (*part != Document::None).then_some(Sensitive::HIDDEN);
    let parts = ["cloud_init.user_data", "cloud_init.password"].into_iter().zip(old.iter().zip(&new));
    let differing = parts.filter(|(_, (old, new))| old != new);
    differing.map(|(path, (old, new))| change(path, hidden(old), hidden(new))).collect()
}

/// The SSH keys that `after` lacks, and that cloud-init has given the guest. It never takes one away.
pub fn keys_left(before: &Vm, after: &Vm) -> Vec<String> {
    let [[old, _], [new, _]] = [before, after].map(documents);
    if before.has_booted() { cloud_config::dropped_keys(&old, &new) } else { Vec::new() }
}

/// Whether a guest that cloud-init has set up will be set up again.
pub fn runs_again(before: &Vm, after: &Vm, marker: &Marker) -> bool {
    is_set_up(before, marker)
        && before.template().domain.firmware.uuid != after.template().domain.firmware.uuid
}

pub fn has_raw_user_data(vm: &Vm) -> bool {
    documents(vm)[0].is_raw_user_data()
}

/// Whether `wanted` gives what only a Secret may hold.
pub fn gives_secret(wanted: &CloudInit) -> bool {
    wanted.password.value().or(wanted.user_data.value()).is_some()
}

fn is_set_up(vm: &Vm, marker: &Marker) -> bool {
    vm.has_booted() && !has_new_boot_disk(vm, marker)
}

/// The user document of a clone that is not to have the login of `source`. No Secret can be the clone's before the
/// clone exists, so it has to fit inline.
pub fn shedding_keys(source: &Vm, marker: &Marker) -> Result<String, Failure> {
    let document = cloud_config::shedding_keys(&documents(source)[0], &marker.0.simple().to_string());
    if document.len() > INLINE_BYTES {
        let why = format_args!("{} has more SSH keys than a clone can be made to remove", source.name());
        return Err(Failure::unsupported("params.from", why));
    }
    Ok(document)
}

/// The keys of `source` that its clone keeps, because `wanted` replaces the document that would remove them.
pub fn keys_not_shed(source: &Vm, wanted: Patch<&CloudInit>) -> Vec<String> {
    let replacement = match wanted {
        Patch::Null => Some(Document::None),
        Patch::Value(wanted) => wanted.user_data.value().map(|raw| Document::Text(raw.expose().to_owned())),
        Patch::Absent => None,
    };
    replacement.map(|new| cloud_config::dropped_keys(&documents(source)[0], &new)).unwrap_or_default()
}

/// A clone's volume, with nobody's login. It stays, since only cloud-init can take the source's host name, host
/// keys and addresses out of the copied disk.
pub fn without_login(volume: &Volume, user_data: &str, keeps_addresses: bool) -> Volume {
    let kept = volume.cloud_init().filter(|_| keeps_addresses).cloned().unwrap_or_default();
    let mut volume = volume.clone();
    volume.set_cloud_init(Some(CloudInitSource {
        user_data: user_data.to_owned(),
        user_data_base64: String::new(),
        user_data_secret: None,
        ..kept
    }));
    volume
}

/// Returns the Secret that the volume now refers to, if that has to be created.
pub fn write(
    template: &mut InstanceSpec,
    vm: &Vm,
    wanted: Patch<&CloudInit>,
    marker: &Marker,
) -> Result<Option<Secret>, Failure> {
    let (old, current) = (source(vm.template()), documents(vm));
    let mut documents = match wanted.over(Some(&CloudInit::default())) {
        Some(wanted) => cloud_config::render(&current, wanted, &template.domain.devices.interfaces)?,
        None => NO_DOCUMENTS,
    };
    let (is_set_up, is_edited) = (is_set_up(vm, marker), documents != current);
    // A clone of a template must not keep the template's host keys.
    if wanted != Patch::Null && (is_edited || !is_set_up) {
        documents[0] = cloud_config::keeping_host_keys(&documents[0], is_set_up);
    }
    let differs = is_edited && documents != current;
    // Moving a document is no reason for a running VM to need a restart.
    let may_move = differs || (vm.boot().is_none() && wanted.over(None).is_some_and(gives_secret));
    let has_config_drive = template.cloud_init_volume().is_some_and(|volume| volume.no_cloud.is_none());
    if has_config_drive && documents[1] != current[1] && documents[1] != Document::None {
        let why = "this VM has a config drive, not a NoCloud source";
        return Err(Failure::unsupported("spec.cloud_init.addresses", why));
    }

    let mut secret =
        Secret { metadata: vm.child(secret_name(vm, marker)), immutable: true, ..Secret::default() };
    let mut new = old.clone();
    for ((slot, current), document) in slots(&mut new).into_iter().zip(&current).zip(&documents) {
        let is_exposed = slot.secret.is_none() && *document != Document::Opaque && slot.must_hide(document);
        if document != current || slot.is_borrowed(vm) || wanted == Patch::Null || (is_exposed && may_move) {
            slot.write(document, &mut secret);
        }
    }
    if new != old {
        put_source(template, vm, unless_empty(new))?;
        if differs && documents != NO_DOCUMENTS && !vm.is_blank() {
            template.domain.firmware.uuid = marker.0.to_string();
        }
    }
    Ok((!secret.data.is_empty()).then_some(secret))
}

/// A Secret cannot be edited, so a job that has made one needs a second to put old values back.
fn secret_name(vm: &Vm, marker: &Marker) -> String {
    let first = marker.name_for(vm.name(), VOLUME);
    match vm.secrets.get(&first) {
        Some(Some(_)) => marker.name_for(&format!("{}-old", vm.name()), VOLUME),
        _ => first,
    }
}

fn put_source(template: &mut InstanceSpec, vm: &Vm, source: Option<CloudInitSource>) -> Result<(), Failure> {
    let mut volume = match template.cloud_init_volume() {
        Some(volume) => volume.clone(),
        None if find(&template.volumes, VOLUME).is_some() => {
            let why = format!("the VM has another volume called `{VOLUME}`");
            return Err(Failure::invalid("spec.cloud_init", why));
        }
        None => {
            template.domain.devices.disks.push(vm.new_disk(VOLUME));
            Volume { name: VOLUME.to_owned(), ..Volume::default() }
        }
    };
    let (name, stays) = (volume.name.clone(), source.is_some());
    volume.set_cloud_init(source);
    put(&mut template.volumes, &name, stays.then_some(volume));
    if !stays {
        put(&mut template.domain.devices.disks, &name, None);
    }
    Ok(())
}
