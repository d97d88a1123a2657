//! What a snapshot holds, and so what a rollback brings back.

use std::collections::BTreeMap;

use vmjobs_schemas::{Failure, Power};

use super::{
    definition::Definition,
    devices::Source,
    domain::Vm,
    volume::Volume,
    xml::{self, Paths},
};

/// How our descriptions begin. A rollback also undoes a disk's growth, and libvirt keeps no sizes.
const TAKEN_WITH: &str = "Taken by vmjobs, with disks of these sizes in bytes: ";

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub power: Power,
    pub next: Definition,
    /// What ran, if it holds memory.
    pub live: Option<Definition>,
    /// By slot. Another tool's snapshot tells none.
    pub sizes: BTreeMap<String, u64>,
    /// The volumes of its disks, as they are today.
    pub volumes: BTreeMap<Source, Volume>,
}

impl Snapshot {
    /// The description for a new snapshot of `vm`.
    pub fn describe(vm: &Vm) -> String {
        let disks = vm.domain.next.disks().filter(|disk| disk.is_private());
        let sizes: BTreeMap<_, _> =
            disks.filter_map(|it| Some((it.slot(), vm.backing(it).capacity?))).collect();
        format!("{TAKEN_WITH}{}", serde_json::json!(sizes))
    }

    /// Whether going back to it leaves nothing of what this guest is in the middle of.
    pub fn replaces_all_of(&self, guest: &Definition) -> bool {
        let Some(saved) = &self.live else { return false };
        let mut written = guest.disks().filter(|disk| disk.is_written());
        written.all(|disk| disk.is_private() && saved.disks().any(|it| it.source() == disk.source()))
    }

    /// `None` if it holds no definition.
    pub fn parse(text: &str) -> Result<Option<Self>, Failure> {
        let root = xml::parse(text)?;
        let definition = |name| root.find(name).cloned().map(Definition);
        let power = match root.value("state").as_deref() {
            Some("running") => Power::Running,
            Some("paused") => Power::Paused,
            _ => Power::Stopped,
        };
        let description = root.value("description").unwrap_or_default();
        let sizes = description.strip_prefix(TAKEN_WITH).and_then(|sizes| serde_json::from_str(sizes).ok());
        Ok(definition("inactiveDomain").or_else(|| definition("domain")).map(|next| Self {
            power,
            next,
            live: definition("domain").filter(|_| power != Power::Stopped),
            sizes: sizes.unwrap_or_default(),
            volumes: BTreeMap::new(),
        }))
    }
}
