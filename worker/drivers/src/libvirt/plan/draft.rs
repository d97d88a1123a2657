//! A definition on its way to what a spec asks, with the volumes that it will need.

use std::collections::BTreeMap;

use uuid::Uuid;
use vmjobs_engine::Planned;
use vmjobs_schemas::{Change, Failure, Patch, VmSpec, spec::libvirt::LibvirtSpec};

use super::{At, Request, Steps};
use crate::libvirt::{
    definition::Definition,
    observe::{Observed, domain::Backing},
    steps::{Step, Write},
    view, xml,
};

/// Labels and a description each travel as one argument to virsh.
const LONGEST_TEXT: usize = 64 << 10;

/// Each edit touches the XML only where the value differs, so an unchanged draft equals its origin.
pub(super) struct Draft<'a> {
    pub request: &'a Request<'a>,
    pub observed: &'a Observed,
    pub spec: &'a VmSpec,
    pub at: At,
    pub definition: Definition,
    pub backings: BTreeMap<String, Backing>,
    /// Makes the new cloud-init volume.
    pub seed: Steps,
    /// Makes the new disks.
    pub volumes: Steps,
    /// Grows disks that exist.
    pub growth: Steps,
    /// What changes without showing in a state.
    pub unseen: Vec<Change>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request<'a>, observed: &'a Observed, at: At, definition: Definition) -> Self {
        Self {
            request,
            observed,
            spec: request.job.vm_spec(),
            at,
            definition,
            backings: observed.vm.as_ref().map(|vm| vm.disks.clone()).unwrap_or_default(),
            seed: Vec::new(),
            volumes: Vec::new(),
            growth: Vec::new(),
            unseen: Vec::new(),
        }
    }

    pub fn apply_hardware(&mut self) -> Result<(), Failure> {
        self.apply_cpu()?;
        self.apply_memory()?;
        self.apply_disks()?;
        self.apply_cards()?;
        self.apply_cloud_init()
    }

    pub fn block(&self) -> LibvirtSpec {
        self.spec.libvirt.clone().unwrap_or_default()
    }

    /// Random, and the same in every round of this job.
    pub fn unique(&self, purpose: &str) -> Uuid {
        Uuid::new_v5(&self.request.marker, purpose.as_bytes())
    }

    /// Ends the name of a volume, which shows that this job made it.
    pub fn suffix(&self) -> String {
        self.unique("volume").simple().to_string()[..12].into()
    }

    /// The step that stores the draft in place of the definition with the digest `replaces`.
    pub fn define(&self, before: Option<VmSpec>, replaces: Option<String>) -> Planned<Step> {
        let stamp = self.unique(&format!("define {}", self.request.done.len())).to_string();
        let mut definition = self.definition.clone();
        definition.note(|notes| notes.stamp = stamp.clone());
        let changes = vmjobs_engine::changes(before, view::state(&definition, &self.backings));
        let write = Write::Define { xml: definition.0.to_string(), stamp, replaces };
        self.at.step(write, "define").changing(changes).changing(self.unseen.clone())
    }

    pub fn labels(&self) -> Result<BTreeMap<String, String>, Failure> {
        let mut labels = self.definition.labels();
        for (name, value) in &self.spec.labels {
            match value {
                Patch::Value(value) if !xml::can_hold(name) || !xml::can_hold(value) => {
                    return Err(Failure::invalid(format_args!("spec.labels.{name}"), NOT_XML));
                }
                Patch::Value(value) => labels.insert(name.clone(), value.clone()),
                Patch::Null | Patch::Absent => labels.remove(name),
            };
        }
        let written = crate::libvirt::definition::labels_element(&labels, "").to_string();
        if written.len() > LONGEST_TEXT && labels != self.definition.labels() {
            return Err(Failure::invalid("spec.labels", "together they take more than 64 KiB"));
        }
        Ok(labels)
    }

    pub fn description(&self) -> Result<Option<String>, Failure> {
        let current = self.definition.description();
        // libvirt gives every line ending back as `\n`.
        let wanted =
            self.spec.description.as_ref().map(|text| text.replace("\r\n", "\n").replace('\r', "\n"));
        match wanted.over(current.clone()).filter(|text| !text.is_empty()) {
            wanted if wanted == current => Ok(wanted),
            Some(text) if !xml::can_hold(&text) => Err(Failure::invalid("spec.description", NOT_XML)),
            Some(text) if text.len() > LONGEST_TEXT => {
                Err(Failure::invalid("spec.description", "is over 64 KiB"))
            }
            wanted => Ok(wanted),
        }
    }
}

const NOT_XML: &str = "holds a control character, which XML cannot carry";
