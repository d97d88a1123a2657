//! Whether a write's effect is there: asked before it is sent, and again if no answer came.

use vmjobs_engine::{Call, Completion, Fault, Prepared, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Power};

use super::{
    Libvirt,
    client::{Command, field},
    definition::{Definition, Source},
    observe::{
        domain::{Domain, power},
        storage::local,
    },
    steps::{Device, Step, Write},
    xml::Element,
};

impl Libvirt {
    pub(super) async fn get_ready(&self, step: &mut Step) -> Result<Prepared, Fault> {
        let domain = self.domain_of(step).await?;
        if self.is_done(step, domain.as_ref()).await? {
            return Ok(Prepared::Skip);
        }
        let domain = match (domain, &step.write) {
            (Some(domain), _) => domain,
            (None, write) if is_on_a_volume(write) => return Ok(Prepared::Needed),
            (None, Write::Define { replaces: None, .. }) => return Ok(Prepared::Needed),
            (None, _) => return Err(gone(step).into()),
        };
        let (live, next) = (domain.live.as_ref(), &domain.next);
        match &mut step.write {
            // libvirt has no conditional write, so this is the last moment to notice another's edit.
            Write::Define { replaces, .. } if replaces.as_ref() != Some(&domain.digest) => {
                return Err(Fault::Stale(Failure::new(Code::Busy, "the domain keeps being redefined")));
            }
            Write::SetLabels { live: also, .. } | Write::SetDescription { live: also, .. } => {
                *also = live.is_some();
            }
            // From the definition, with the address that libvirt gave it, so that a restart does not move it.
            Write::Plug { device, xml } => *xml = find(next, device).map(Element::to_string),
            Write::Relink { mac, xml } => *xml = next.card(mac).map(|card| card.element.to_string()),
            Write::Unplug { device, xml } => {
                *xml = live.and_then(|it| find(it, device)).map(Element::to_string)
            }
            Write::Shutdown { run, .. } | Write::PowerOff { run } => *run = live.and_then(Definition::run),
            Write::Rollback { name, was_current } => {
                *was_current = domain.current_snapshot.as_ref() == Some(name)
            }
            _ => {}
        }
        Ok(Prepared::Needed)
    }

    pub(super) async fn find_out(&self, step: &Step) -> Result<Probe, Fault> {
        let domain = self.domain_of(step).await?;
        // A snapshot is listed, and a domain counts as started, before that is certain.
        if domain.as_ref().is_some_and(|domain| domain.busy) {
            return Err(still_working());
        }
        let happened = match &step.write {
            Write::Reset => {
                return Ok(Probe::CannotTell(
                    "a reset leaves no trace in libvirt; see the guest's uptime".into(),
                ));
            }
            Write::Rollback { name, was_current: true } => {
                let advice =
                    format!("{name} was the current snapshot already; see whether the guest went back");
                return Ok(Probe::CannotTell(advice));
            }
            Write::Rollback { name, .. } => {
                domain.is_some_and(|it| it.current_snapshot.as_ref() == Some(name))
            }
            // A copy is listed from its first byte, and removed if it fails.
            Write::CreateVolume { pool, from: Some(_), .. } => {
                self.is_done(step, None).await? && {
                    self.host(&step.node)?.refresh(pool).await?;
                    self.is_done(step, None).await?
                }
            }
            _ => self.is_done(step, domain.as_ref()).await?,
        };
        Ok(if happened { Probe::Happened(Sent::DONE) } else { Probe::NotSeen })
    }

    /// Only a shutdown goes on after its call has returned.
    pub(super) async fn follow(&self, step: &Step, call: &Call<'_>) -> Result<Progress, Fault> {
        let Write::Shutdown { timeout, force, .. } = &step.write else { return Ok(Progress::DONE) };
        let state = self.host(&step.node)?.run(Command::on("domstate", step.vm)).await;
        let is_off = match state {
            Ok(state) => power(&state) == Power::Stopped,
            Err(fault) if fault.failure().code == Code::NotFound && self.domain_of(step).await?.is_none() => {
                true
            }
            Err(fault) => return Err(fault),
        };
        let late = format!("the guest did not shut down within {timeout}");
        Ok(match (is_off, call.elapsed >= timeout.0, force) {
            (true, ..) => Progress::DONE,
            (false, false, _) => Progress::Running,
            (false, true, true) => {
                Progress::Done(Completion { warning: Some(late), ..Completion::default() })
            }
            (false, true, false) => {
                let message =
                    format!("{late}; allow more with params.timeout, or cut the power with params.force");
                Progress::Failed(Failure::new(Code::Timeout, message).into())
            }
        })
    }

    async fn domain_of(&self, step: &Step) -> Result<Option<Domain>, Fault> {
        if is_on_a_volume(&step.write) { Ok(None) } else { self.host(&step.node)?.domain(step.vm).await }
    }

    async fn is_done(&self, step: &Step, domain: Option<&Domain>) -> Result<bool, Fault> {
        let host = self.host(&step.node)?;
        let at = async |path: &String| host.volume(&Source::Path(path.clone())).await;
        Ok(match &step.write {
            // Its name is this job's alone.
            Write::CreateVolume { pool, name, .. } => {
                host.volume(&Source::Volume { pool: pool.clone(), name: name.clone() }).await?.is_some()
            }
            Write::FillSeed { path, seed } => {
                host.download(path).await? == Some(seed.image().map_err(local)?)
            }
            Write::GrowVolume { path, size } => {
                at(path).await?.is_some_and(|volume| volume.capacity >= *size)
            }
            Write::DeleteVolume { path } => at(path).await?.is_none(),
            // `blockresize` would as readily shrink a disk that somebody else has grown.
            Write::GrowDisk { slot, size } => {
                let info = host.run(Command::on("domblkinfo", step.vm).with("device", slot)).await?;
                field(&info, "Capacity")
                    .and_then(|bytes| bytes.parse().ok())
                    .is_some_and(|has: u64| has >= *size)
            }
            Write::Migrate { to, live } => match self.host(to)?.domain(step.vm).await? {
                Some(there) if there.busy => return Err(still_working()),
                Some(there) => domain.is_none_or(|here| *live && here.live.is_none() && there.live.is_some()),
                None => false,
            },
            write => match domain {
                Some(domain) => shows(domain, write),
                None => matches!(write, Write::Undefine | Write::PowerOff { .. } | Write::Shutdown { .. }),
            },
        })
    }
}

fn shows(domain: &Domain, write: &Write) -> bool {
    let next = &domain.next;
    // A guest that is off has nothing to change live: it starts from the definition.
    let live = |holds: &dyn Fn(&Definition) -> bool| domain.live.as_ref().is_none_or(holds);
    match write {
        Write::Define { stamp, .. } => next.notes().stamp == *stamp,
        Write::SetLabels { labels, .. } => next.labels() == *labels,
        Write::SetDescription { text, .. } => next.description().unwrap_or_default() == *text,
        Write::SetAutostart { on } => domain.autostart == *on,
        Write::SetMemory { size } => live(&|live| live.memory() == *size),
        Write::SetOnlineCpus { count } => live(&|live| live.online_cpus() == *count),
        Write::Plug { device, .. } => live(&|live| find(live, device).is_some()),
        Write::Unplug { device, .. } => live(&|live| find(live, device).is_none()),
        Write::Relink { mac, .. } => {
            live(&|live| live.card(mac).map(|card| card.link()) == next.card(mac).map(|card| card.link()))
        }
        Write::Start => domain.live.is_some(),
        // If it runs under another number, it did stop, and somebody has started it since.
        Write::Shutdown { run, .. } | Write::PowerOff { run } => {
            live(&|live| run.is_some() && live.run() != *run)
        }
        Write::Pause => domain.power == Power::Paused,
        Write::Resume => domain.power == Power::Running,
        Write::Snapshot { name } => domain.snapshots.contains(name),
        Write::DeleteSnapshot { name } => !domain.snapshots.contains(name),
        _ => false,
    }
}

fn is_on_a_volume(write: &Write) -> bool {
    use Write::{CreateVolume, DeleteVolume, FillSeed, GrowVolume};
    matches!(write, CreateVolume { .. } | FillSeed { .. } | GrowVolume { .. } | DeleteVolume { .. })
}

fn find<'a>(definition: &'a Definition, device: &Device) -> Option<&'a Element> {
    match device {
        Device::Disk(slot) => definition.disk(slot).map(|disk| disk.0),
        Device::Card(mac) => definition.card(mac).map(|card| card.element),
    }
}

fn still_working() -> Fault {
    Fault::Transient(Failure::new(Code::Busy, "libvirt is still working on the domain"))
}

fn gone(step: &Step) -> Failure {
    Failure::new(Code::NotFound, format_args!("{} is no longer on {}", step.vm, step.node))
}
