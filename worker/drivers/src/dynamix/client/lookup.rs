//! Finding computes and images. No job works on a compute outside the target's resource groups.

use serde::Deserialize;
use serde_json::Value;
use vmjobs_engine::{Fault, Installation};
use vmjobs_schemas::{Code, Failure};

use super::{
    own::LIST_POLICIES,
    wire::{Client, Form, decode},
};
use crate::{
    common::gather_ids,
    dynamix::model::{Compute, Policies, Policy, Summary, as_id, details},
};

/// Which of the reads besides `compute/get` are wanted.
#[derive(Clone, Copy)]
pub struct Extras {
    pub forwards: bool,
    pub pci_devices: bool,
}

impl Extras {
    pub const ALL: Self = Self { forwards: true, pci_devices: true };
}

#[derive(Deserialize)]
struct Record {
    id: u64,
    #[serde(default)]
    status: String,
}

impl Client {
    /// The target's computes with this id or exact name, those in the bin included.
    pub async fn find(&self, subject: &str) -> Result<Vec<Summary>, Fault> {
        let mut found = self.find_anywhere(subject).await?;
        found.retain(|compute| self.groups.contains(&compute.rg_id));
        Ok(found)
    }

    /// The same in any group, only ever to learn that a compute has not gone.
    ///
    /// A list tells absence by being empty, whereas nobody knows which status a failed `get` has.
    pub async fn find_anywhere(&self, subject: &str) -> Result<Vec<Summary>, Fault> {
        let id = as_id(subject);
        let filter = vec![
            (if id.is_some() { "by_id" } else { "name" }, subject.into()),
            ("includedeleted", "true".into()),
        ];
        let mut found: Vec<Summary> = self.list("compute/list", filter).await?;
        found.retain(|compute| {
            let named = id.map_or(compute.name == subject, |id| compute.id == id);
            named && !compute.is_destroyed()
        });
        Ok(found)
    }

    pub async fn get(&self, id: u64, extras: Extras) -> Result<Compute, Fault> {
        let form: Form = vec![("computeId", id.to_string())];
        let reply: Value = self.read("compute/get", &form).await?;
        let mut compute = Compute { details: details(&reply), ..decode("compute/get", reply)? };
        if compute.summary.is_in_bin() {
            return Ok(compute);
        }
        if extras.forwards && compute.summary.interfaces.iter().any(|nic| nic.net_type == "VINS") {
            compute.forwards = self.items("compute/pfwList", &form).await?;
        }
        if extras.pci_devices {
            compute.pci_devices = match self.list::<Record>("compute/listPciDevice", form).await {
                Ok(devices) => Some(devices.iter().map(|device| device.id).collect()),
                Err(Fault::Permanent(_)) => None,
                Err(fault) => return Err(fault),
            };
        }
        Ok(compute)
    }

    /// The computes of one resource group, apart from those in the bin.
    pub async fn group(&self, group: u64) -> Result<Vec<Summary>, Fault> {
        let mut computes: Vec<Summary> = self.list("compute/list", vec![("rgId", group.to_string())]).await?;
        computes.retain(|compute| compute.rg_id == group && !compute.is_in_bin() && !compute.is_destroyed());
        Ok(computes)
    }

    /// Fails unless the login may see this group. A list of one that it may not see is merely empty.
    pub async fn require_group(&self, group: u64) -> Result<(), Fault> {
        match self.read::<Record>("rg/get", &[("rgId", group.to_string())]).await {
            Err(Fault::Permanent(failure)) => {
                let message = format!("resource group {group} is not open to this login: {failure}");
                Err(Failure::new(Code::PermissionDenied, message).into())
            }
            other => other.map(drop),
        }
    }

    /// Ids are small numbers on every controller, so a group is known by when it was made too.
    pub async fn installation(&self) -> Result<Installation, Fault> {
        let (mut questions, mut addresses) = (Vec::new(), Vec::new());
        for &group in &self.groups {
            questions.push(self.group_mark(group));
            addresses.push(format!("{} group {group}", self.origin()));
        }
        Ok(Installation::new(gather_ids(questions).await?, addresses))
    }

    async fn group_mark(&self, group: u64) -> Result<Option<String>, Fault> {
        let record: Value = self.read("rg/get", &[("rgId", group.to_string())]).await?;
        Ok(record["createdTime"].as_u64().map(|time| format!("group {group} of {time}")))
    }

    pub async fn policies(&self) -> Result<Policies, Fault> {
        match self.list::<Policy>(LIST_POLICIES, Form::new()).await {
            Ok(all) => Ok(Policies::Enabled(all.into_iter().filter(|it| it.status == "ENABLED").collect())),
            Err(Fault::Permanent(failure)) if failure.code == Code::NotFound => Ok(Policies::Unsupported),
            Err(Fault::Permanent(_)) => Ok(Policies::Unknown),
            Err(fault) => Err(fault),
        }
    }

    /// Why no disk can be made from this image, or `None` if one can.
    pub async fn image_flaw(&self, id: u64) -> Result<Option<String>, Fault> {
        match self.read::<Record>("image/get", &[("imageId", id.to_string())]).await {
            Ok(Record { status, .. }) => {
                let is_withdrawn = matches!(&*status, "DISABLED" | "DELETED" | "DESTROYED" | "PURGED");
                Ok(is_withdrawn.then(|| format!("it is {status}")))
            }
            Err(Fault::Permanent(failure)) => Ok(Some(failure.message)),
            Err(fault) => Err(fault),
        }
    }
}
