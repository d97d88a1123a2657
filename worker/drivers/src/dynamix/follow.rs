//! Sending a write, and learning from the compute what became of it.

use std::time::Duration;

use reqwest::StatusCode;
use vmjobs_engine::{Call, Completion, Fault, Prepared, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Period, Power};

use super::{
    Dynamix,
    compute::{CREATED_BY, Compute, Summary},
    observe::{Extras, busy},
    steps::{Step, Write},
};

/// A power call may return before `techStatus` has even begun to change.
const POWER_LAG: Duration = Duration::from_secs(60);
/// The task handle of a call that has returned and is being read back. The platform gives none.
const READ_BACK: &str = "read-back";

impl Write {
    fn extras(&self) -> Extras {
        Extras {
            forwards: matches!(self, Self::AddForward { .. } | Self::DeleteForward { .. }),
            pci_devices: matches!(self, Self::PciDevice { .. }),
        }
    }

    fn makes_a_compute(&self) -> Option<u64> {
        match self {
            Self::Create { rg_id } | Self::Clone { rg_id, .. } => Some(*rg_id),
            _ => None,
        }
    }

    /// Whether the compute is on its way to where this write takes it.
    fn is_under_way_in(&self, compute: &Summary) -> bool {
        match self {
            Self::Start | Self::Resume => matches!(&*compute.tech_status, "STARTING" | "SCHEDULED"),
            Self::ShutDown { .. } => compute.tech_status == "STOPPING",
            Self::Pause => compute.tech_status == "PAUSING",
            _ => false,
        }
    }
}

impl Dynamix {
    pub(super) async fn prepare_step(&self, step: &mut Step) -> Result<Prepared, Fault> {
        if step.write.makes_a_compute().is_some() {
            return Ok(Prepared::Needed);
        }
        let compute = self.settled(step.compute, step.write.extras(), step.write == Write::PowerOff).await?;
        if let Write::AttachNetwork { known, .. } = &mut step.write {
            known.get_or_insert_with(|| {
                compute.summary.interfaces.iter().map(|nic| nic.mac.clone()).collect()
            });
        }
        Ok(if step.write.shows_in(&compute) == Some(true) { Prepared::Skip } else { Prepared::Needed })
    }

    pub(super) async fn send_step(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        let (name, form) = step.request(call)?;
        match self.client.write(name, &form).await {
            Ok(StatusCode::ACCEPTED) if matches!(step.write, Write::GrowDisk { .. }) => {
                Ok(Sent::Done(staged()))
            }
            Ok(_) => Ok(Sent::Task(READ_BACK.into())),
            Err(Fault::Permanent(failure)) => self.explain(step, call, failure).await,
            Err(fault) => Err(fault),
        }
    }

    /// No status is known to mean "busy" or "name taken", so the state has to say why a call was refused.
    async fn explain(&self, step: &Step, call: &Call<'_>, mut failure: Failure) -> Result<Sent, Fault> {
        if let Some(group) = step.write.makes_a_compute() {
            if matches!(self.named_like_the_job(group, call).await, Ok(Some(_))) {
                failure.code = Code::AlreadyExists;
            }
        } else if let Ok(compute) = self.get(step.compute, step.write.extras()).await {
            if compute.summary.is_busy() {
                return Err(Fault::Transient(Failure { code: Code::Busy, ..failure }));
            }
            let empty_drive =
                step.write == Write::EjectCd { blind: true } && failure.code == Code::PlatformError;
            if empty_drive || step.write.shows_in(&compute) == Some(true) {
                return Ok(Sent::DONE);
            }
        }
        Err(failure.into())
    }

    /// Waits until the compute has settled, and checks that the write shows.
    pub(super) async fn read_back(&self, step: &Step, call: &Call<'_>) -> Result<Progress, Fault> {
        let failed = |code, message: String| Ok(Progress::Failed(Failure::new(code, message).into()));
        if let Some(group) = step.write.makes_a_compute() {
            return match self.named_like_the_job(group, call).await? {
                Some(new) if new.status != "MODELED" => {
                    Ok(if new.is_passing() { Progress::Running } else { Progress::DONE })
                }
                _ if call.elapsed < self.limit_for(&step.write) => Ok(Progress::Running),
                Some(new) => failed(
                    Code::TaskFailed,
                    format!("the platform left compute {} unfinished (MODELED)", new.id),
                ),
                None => {
                    failed(Code::TaskFailed, "the platform took the call, and shows no new compute".into())
                }
            };
        }
        if let Write::Delete { permanently, .. } = step.write {
            return match self.undeleted(step.compute, permanently).await? {
                None => Ok(Progress::DONE),
                Some(compute) if compute.is_busy() || call.elapsed < POWER_LAG => Ok(Progress::Running),
                Some(compute) => failed(
                    Code::TaskFailed,
                    format!("the platform took the call, and the compute is {}", compute.status),
                ),
            };
        }
        let compute = self.get(step.compute, step.write.extras()).await?;
        let (passing, shows) = (compute.summary.is_passing(), step.write.shows_in(&compute) != Some(false));
        let tech_status = &compute.summary.tech_status;
        match &step.write {
            Write::AttachNetwork { network, .. }
                if shows && network.mtu.is_some_and(|mtu| !has_mtu(&compute, mtu)) =>
            {
                failed(Code::Unsupported, "the platform attached the network, and ignored its `mtu`".into())
            }
            _ if shows && !passing => Ok(Progress::DONE),
            Write::ShutDown { timeout, or_else_force } if call.elapsed >= timeout.0 => {
                let message = format!("the guest did not shut down within {timeout}");
                if *or_else_force {
                    return Ok(Progress::Done(Completion {
                        warning: Some(message),
                        ..Completion::default()
                    }));
                }
                failed(Code::Timeout, format!("{message}; params.force would cut the power"))
            }
            Write::ShutDown { .. } => Ok(Progress::Running),
            _ if passing => Ok(Progress::Running),
            Write::Start | Write::Resume | Write::Pause | Write::PowerOff if call.elapsed < POWER_LAG => {
                Ok(Progress::Running)
            }
            Write::Start | Write::Resume | Write::Pause | Write::PowerOff => {
                failed(Code::TaskFailed, format!("after {}, the compute is {tech_status}", Period(POWER_LAG)))
            }
            _ => failed(
                Code::PlatformError,
                "the platform took the call, but the compute does not show the change".into(),
            ),
        }
    }

    pub(super) async fn probe_step(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        let arrived = Ok(Probe::Happened(Sent::Task(READ_BACK.into())));
        if let Some(group) = step.write.makes_a_compute() {
            let ours = |new: &Summary| match step.write {
                Write::Clone { .. } => new.clone_reference == step.compute,
                _ => new.desc == format!("{CREATED_BY}{}", call.marker),
            };
            return match self.named_like_the_job(group, call).await? {
                Some(new) if ours(&new) => arrived,
                // It may be ours and not filled in yet.
                Some(new) if new.status == "MODELED" => Err(busy(&new)),
                // Names are unique in a group, so the call can no longer succeed.
                Some(_) => Ok(Probe::Replan),
                None => self.not_seen(step, call),
            };
        }
        if let Write::Delete { permanently, .. } = step.write {
            return match self.undeleted(step.compute, permanently).await? {
                Some(compute) if !matches!(&*compute.status, "DELETING" | "DESTROYING") => {
                    self.not_seen(step, call)
                }
                _ => arrived,
            };
        }
        let compute = self.get(step.compute, step.write.extras()).await?;
        let running = compute.summary.power() != Power::Stopped;
        match (step.write.shows_in(&compute), &step.write) {
            // The lost reply may have been a 202.
            (Some(true), Write::GrowDisk { boot: true, .. })
                if running && compute.needs_reboot() != Some(false) =>
            {
                Ok(Probe::Happened(Sent::Done(staged())))
            }
            (Some(true), _) => arrived,
            _ if step.write.is_under_way_in(&compute.summary) => arrived,
            // Still STOPPING from the gentle stop before it.
            (_, Write::PowerOff) => self.not_seen(step, call),
            _ if compute.summary.is_busy() => Err(busy(&compute.summary)),
            (Some(false), _) | (None, Write::EjectCd { .. }) => self.not_seen(step, call),
            // Wait for this too: the engine goes on to start a compute that the job stopped.
            (None, _) => self.not_seen(step, call).map(|_| {
                let name = &compute.summary.name;
                Probe::CannotTell(format!(
                    "the call got no answer and leaves no trace in {name}; its audit log may show it"
                ))
            }),
        }
    }

    /// A call can go on running after its connection drops, so having seen nothing counts only after its limit.
    fn not_seen(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        if call.elapsed < self.limit_for(&step.write) {
            return Err(Fault::Transient(Failure::new(Code::Busy, "the call may still be running")));
        }
        Ok(Probe::NotSeen)
    }

    fn limit_for(&self, write: &Write) -> Duration {
        let copies_a_disk =
            matches!(write, Write::Create { .. } | Write::Clone { .. } | Write::Redeploy { .. });
        if copies_a_disk { self.call_limit * 2 } else { self.call_limit }
    }

    async fn named_like_the_job(&self, group: u64, call: &Call<'_>) -> Result<Option<Summary>, Fault> {
        Ok(self.find(call.job.subject()).await?.into_iter().find(|compute| compute.rg_id == group))
    }

    async fn undeleted(&self, id: u64, permanently: bool) -> Result<Option<Summary>, Fault> {
        Ok(self.find(&id.to_string()).await?.pop().filter(|compute| permanently || !compute.is_in_bin()))
    }
}

fn has_mtu(compute: &Compute, mtu: u16) -> bool {
    compute.summary.interfaces.iter().any(|nic| nic.mtu() == Some(mtu))
}

fn staged() -> Completion {
    Completion { reboot_required: true, ..Completion::default() }
}
