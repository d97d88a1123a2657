//! Finding computes and reading them.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;
use tokio::time::Instant;
use vmjobs_engine::{Fault, Finding, Listed, Look, Purpose};
use vmjobs_schemas::{Action, Code, Failure, Job, Name};

use super::{
    Dynamix,
    client::Form,
    compute::{Compute, Summary},
    plan, state, unverified,
};

/// How long a job waits in place for a passing state to end, before it backs off and tries again.
const PATIENCE: Duration = Duration::from_secs(20);

/// What planning needs to know.
#[derive(Default)]
pub struct Observed {
    pub compute: Option<Compute>,
    /// If there is none: those of that name or id in the recycle bin.
    pub binned: Vec<Summary>,
    /// What a clone copies.
    pub source: Option<Compute>,
}

/// Which of the reads besides `compute/get` are wanted.
#[derive(Clone, Copy)]
pub struct Extras {
    pub forwards: bool,
    pub pci_devices: bool,
}

impl Extras {
    const ALL: Self = Self { forwards: true, pci_devices: true };
}

#[derive(Deserialize)]
struct Record {
    id: u64,
    #[serde(default)]
    status: String,
}

/// A subject of digits is always an id.
pub fn as_id(subject: &str) -> Option<u64> {
    subject.bytes().all(|byte| byte.is_ascii_digit()).then(|| subject.parse().unwrap_or(u64::MAX))
}

impl Dynamix {
    pub(super) async fn look(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        let job = look.job;
        let subject = look.pin.map_or(job.subject(), |pin| &pin.id);
        let (binned, live): (Vec<_>, Vec<_>) =
            self.find(subject).await?.into_iter().partition(Summary::is_in_bin);
        // Only this job can do anything to a compute in the bin but restore it.
        let purges = job.action == Action::Delete && job.params.permanently && live.is_empty();
        let Some(found) = only(subject, if purges { &binned } else { &live })? else {
            let source = job.params.from.as_ref().filter(|_| look.purpose == Purpose::Plan);
            let source = match source {
                Some(from) => self.source(from).await?,
                None => None,
            };
            return Ok(Observed { compute: None, binned, source });
        };
        let compute = if look.purpose == Purpose::Plan && job.action != Action::Read {
            self.check_image(job).await?;
            self.settled(found.id, Extras::ALL, job.params.force && job.action == Action::Stop).await?
        } else {
            self.get(found.id, Extras::ALL).await?
        };
        Ok(Observed { compute: Some(compute), ..Observed::default() })
    }

    /// The target's computes with this id or exact name, those in the bin included.
    ///
    /// A list tells absence by being empty, whereas nobody knows which status a failed `get` has.
    pub(super) async fn find(&self, subject: &str) -> Result<Vec<Summary>, Fault> {
        let id = as_id(subject);
        let filter = vec![
            (if id.is_some() { "by_id" } else { "name" }, subject.into()),
            ("includedeleted", "true".into()),
        ];
        let mut found: Vec<Summary> = self.client.list("compute/list", filter).await?;
        found.retain(|compute| {
            let named = id.map_or(compute.name == subject, |id| compute.id == id);
            named && self.groups.contains(&compute.rg_id) && !compute.is_destroyed()
        });
        Ok(found)
    }

    pub(super) async fn get(&self, id: u64, extras: Extras) -> Result<Compute, Fault> {
        let form: Form = vec![("computeId", id.to_string())];
        let mut compute: Compute = self.client.read("compute/get", &form).await?;
        if compute.summary.is_in_bin() {
            return Ok(compute);
        }
        if extras.forwards && compute.summary.interfaces.iter().any(|nic| nic.net_type == "VINS") {
            compute.forwards = self.client.items("compute/pfwList", &form).await?;
        }
        if extras.pci_devices {
            compute.pci_devices = match self.client.list::<Record>("compute/listPciDevice", form).await {
                Ok(devices) => Some(devices.iter().map(|device| device.id).collect()),
                Err(Fault::Permanent(_)) => None,
                Err(fault) => return Err(fault),
            };
        }
        Ok(compute)
    }

    /// Reads a compute once it is between states no longer. A hard stop need not wait for a gentle one.
    pub(super) async fn settled(&self, id: u64, extras: Extras, hard_stop: bool) -> Result<Compute, Fault> {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(50));
        loop {
            let compute = self.get(id, extras).await?;
            let summary = &compute.summary;
            if !summary.is_passing() || hard_stop && summary.tech_status == "STOPPING" {
                return Ok(compute);
            }
            if Instant::now() + pause > deadline {
                return Err(busy(summary));
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    async fn source(&self, from: &str) -> Result<Option<Compute>, Fault> {
        let mut found = self.find(from).await?;
        found.retain(|compute| !compute.is_in_bin());
        match only(from, &found)? {
            Some(source) => self.settled(source.id, Extras::ALL, false).await.map(Some),
            None => Ok(None),
        }
    }

    /// A rebuild must not stop a compute for an image that is not there.
    async fn check_image(&self, job: &Job) -> Result<(), Fault> {
        let Some(id) = plan::image_id(job.vm_spec())?.filter(|_| job.action == Action::Rebuild) else {
            return Ok(());
        };
        let why = match self.client.read::<Record>("image/get", &[("imageId", id.to_string())]).await {
            Ok(image) if !matches!(&*image.status, "DISABLED" | "DELETED" | "DESTROYED" | "PURGED") => {
                return Ok(());
            }
            Ok(image) => format!("it is {}", image.status),
            Err(Fault::Permanent(failure)) => failure.message,
            Err(fault) => return Err(fault),
        };
        Err(Failure::new(Code::NotFound, format_args!("image: {id} is not available: {why}")).into())
    }

    async fn group(&self, group: u64) -> Result<Vec<Summary>, Fault> {
        let mut computes: Vec<Summary> =
            self.client.list("compute/list", vec![("rgId", group.to_string())]).await?;
        computes.retain(|compute| compute.rg_id == group && !compute.is_in_bin() && !compute.is_destroyed());
        Ok(computes)
    }

    pub(super) async fn inventory(&self) -> Result<Vec<Listed>, Fault> {
        let (mut computes, mut uses) = (Vec::new(), HashMap::<_, usize>::new());
        for group in &self.groups {
            computes.extend(self.group(*group).await?);
        }
        computes.iter().for_each(|compute| *uses.entry(&compute.name).or_default() += 1);
        let listed = computes.iter().map(|compute| {
            let name = &compute.name;
            let by_name = uses[name] == 1 && as_id(name).is_none() && name.parse::<Name>().is_ok();
            let subject = if by_name { name.clone() } else { compute.id.to_string() };
            Listed { subject, resource: state::resource(compute), labels: compute.tags.clone() }
        });
        Ok(listed.collect())
    }

    pub(super) async fn check_group(&self, group: u64) -> Result<Finding, Fault> {
        let computes = self.group(group).await?;
        let Some(first) = computes.first() else {
            return Ok(Finding::Warning(format!(
                "resource group {group} shows no computes: it is empty, or not open to this login"
            )));
        };
        let compute = self.get(first.id, Extras::ALL).await?;
        let good = format!("resource group {group}: its {} computes can be read", computes.len());
        let wanted = [
            unverified::NUMA_AFFINITY,
            unverified::CPU_PIN,
            unverified::HP_BACKED,
            unverified::CHIPSET,
            unverified::AUTO_START,
        ];
        let mut hidden: Vec<_> =
            wanted.into_iter().filter(|name| !compute.recent.0.contains_key(*name)).collect();
        hidden.extend(compute.pci_devices.is_none().then_some("PCI devices"));
        Ok(match hidden.join(", ").as_str() {
            "" => Finding::Good(good),
            hidden => Finding::Warning(format!(
                "{good}, but jobs cannot set what the platform does not show: {hidden}"
            )),
        })
    }
}

pub(super) fn only<'a>(subject: &str, found: &'a [Summary]) -> Result<Option<&'a Summary>, Failure> {
    if found.len() > 1 {
        let ids: Vec<_> =
            found.iter().map(|compute| format!("{} in group {}", compute.id, compute.rg_id)).collect();
        return Err(Failure::new(
            Code::AmbiguousVm,
            format_args!("{subject} names the computes {}; give an id", ids.join(" and ")),
        ));
    }
    Ok(found.first())
}

pub(super) fn busy(compute: &Summary) -> Fault {
    let Summary { name, status, tech_status, lock_status, .. } = compute;
    Fault::Transient(Failure::new(
        Code::Busy,
        format_args!("{name} is busy: {status}, {tech_status}, {lock_status}"),
    ))
}
