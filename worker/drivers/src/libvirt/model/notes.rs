//! What vmjobs keeps in a domain's `<metadata>`: labels, and notes of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vmjobs_schemas::spec::CloudInit;

use super::{
    chores::Chores,
    definition::Definition,
    xml::{Element, Paths},
};

pub const LABELS: &str = "urn:vmjobs:labels:1";
const NOTES: &str = "urn:vmjobs:notes:1";

/// What libvirt has no place for, kept in the domain's metadata. It is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Names the write that last defined the domain.
    pub stamp: String,
    /// NIC names by MAC address, so that removing one NIC does not rename the others.
    pub nics: BTreeMap<String, String>,
    /// The memory ceiling stays, though memory may have reached it.
    pub has_ceiling: bool,
    /// What is in the seed, without its secrets.
    pub cloud_init: Option<CloudInit>,
    /// `None` until the domain has had a seed with chores. Those of release 1 have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chores: Option<Chores>,
    /// The paths of the volumes that jobs have detached, so that `delete` can say what it leaves.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub detached: BTreeSet<String>,
    /// The MAC addresses of the NICs that jobs have given a rate, which is then not taken for their network's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rated: BTreeSet<String>,
    /// A job has detached the disk that it booted from, and none has taken its place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_boot_disk: bool,
    /// Its seeds have the guest ask for a lease by its MAC address, and not by a machine id that may be its source's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dhcp_by_mac: bool,
}

impl Definition {
    pub fn labels(&self) -> BTreeMap<String, String> {
        let labels = self.metadata(LABELS).into_iter().flat_map(Element::children);
        labels.filter_map(|label| Some((label.value("@name")?, label.value("@value")?))).collect()
    }

    pub fn set_labels(&mut self, labels: &BTreeMap<String, String>) {
        self.set_metadata(LABELS, labels_element(labels, "vmjobs:"));
    }

    pub fn notes(&self) -> Notes {
        self.metadata(NOTES).and_then(|notes| serde_json::from_str(&notes.text()).ok()).unwrap_or_default()
    }

    pub fn note(&mut self, edit: impl FnOnce(&mut Notes)) {
        let mut notes = self.notes();
        edit(&mut notes);
        if notes != self.notes() {
            let mut element = Element::new("vmjobs:notes");
            element.set_text(serde_json::to_string(&notes).expect("notes have only text for keys"));
            self.set_metadata(NOTES, element);
        }
    }

    fn metadata(&self, uri: &str) -> Option<&Element> {
        self.0.find("metadata")?.children().find(|entry| entry.declares(uri))
    }

    fn set_metadata(&mut self, uri: &str, entry: Element) {
        let metadata = self.0.entry("metadata");
        metadata.remove(|old| old.declares(uri));
        metadata.push(entry.with("@xmlns:vmjobs", uri));
    }
}

pub fn labels_element(labels: &BTreeMap<String, String>, prefix: &str) -> Element {
    let mut element = Element::new(&format!("{prefix}labels"));
    for (name, value) in labels {
        element.push(Element::new(&format!("{prefix}label")).with("@name", name).with("@value", value));
    }
    element
}
