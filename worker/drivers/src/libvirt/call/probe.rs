//! Whether a write's effect is there: asked before it is sent, and again if no answer came.

use std::time::Duration;

use vmjobs_engine::{Completion, Fault, Prepared, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Power};

use super::{copies, migrate, reconsidered};
use crate::libvirt::{
    client::{Command, Target, busy, field, local},
    model::{
        At, Definition, Domain, Drive, Filter, Source, Step, Write, archive, in_place_of, power_of,
        xml::{Element, Paths},
    },
};

pub async fn prepare(target: &Target, step: &mut Step) -> Result<Prepared, Fault> {
    let domain = domain_of(target, step).await?;
    let host = target.host(&step.node)?;
    match is_done(target, step, domain.as_ref()).await {
        Ok(false) if !is_in_use(target, step).await? => {}
        Ok(_) => return Ok(Prepared::Skip),
        Err(fault) => return Err(reconsidered(host, step, fault).await),
    }
    let domain = match (domain, &step.write) {
        (Some(domain), _) => domain,
        (None, write) if write.needs_no_domain() => return Ok(Prepared::Needed),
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
        Write::Plug { device, xml } => *xml = next.device(device).map(Element::to_xml),
        Write::Relink { mac, xml, .. } => {
            *xml = live
                .and_then(|it| it.nic(mac))
                .zip(next.nic(mac))
                .map(|(old, new)| in_place_of(old.element, new.element).to_xml());
        }
        Write::ChangeMedium { slot, xml } => {
            *xml = live
                .and_then(|it| it.cdrom(slot))
                .zip(next.cdrom(slot))
                .map(|(old, new)| in_place_of(old.0, new.0).to_xml());
        }
        Write::Backup { targets, modified, .. } => *modified = copies::modified(host, targets).await?,
        Write::Unplug { device, xml } => *xml = live.and_then(|it| it.device(device)).map(Element::to_xml),
        Write::Shutdown { run, .. } | Write::PowerOff { run } => *run = live.and_then(Definition::run),
        Write::Rollback { name, was_current } => {
            *was_current = domain.current_snapshot.as_ref() == Some(name)
        }
        Write::Migrate { moved, arrival, .. } if !moved.is_empty() => {
            *arrival = Some(migrate::arrival(host, domain.at.vm, moved).await?);
        }
        _ => {}
    }
    Ok(Prepared::Needed)
}

/// Whether a volume or filter that was to be deleted unless it is needed, is.
async fn is_in_use(target: &Target, step: &Step) -> Result<bool, Fault> {
    Ok(match &step.write {
        Write::Discard { name, .. } => {
            target.host(&step.node)?.domain(step.vm).await?.is_some_and(|domain| domain.mentions(name))
        }
        Write::RemoveFilter { unless_used: true, .. } => {
            target.host(&step.node)?.domain(step.vm).await?.is_some()
        }
        Write::DeleteMoved { path } => {
            !migrate::is_left_behind(target, &At { node: step.node.clone(), vm: step.vm }, path).await?
        }
        _ => false,
    })
}

pub async fn probe(target: &Target, step: &Step) -> Result<Probe, Fault> {
    let domain = domain_of(target, step).await?;
    match (&step.write, &domain) {
        (Write::Backup { targets, freeze, modified }, _) => {
            return copies::probe_backup(target.host(&step.node)?, step.vm, targets, *freeze, *modified)
                .await;
        }
        // libvirt works on the domain for as long as there is a copy.
        (write @ (Write::Mirror { .. } | Write::Pivot { .. } | Write::StopMirror { .. }), Some(domain)) => {
            let sent =
                if matches!(write, Write::Mirror { .. }) { Sent::Task("copy".into()) } else { Sent::DONE };
            return Ok(if shows(domain, write) { Probe::Happened(sent) } else { Probe::NotSeen });
        }
        _ => {}
    }
    // A snapshot is listed, and a domain counts as started, before that is certain.
    if domain.as_ref().is_some_and(|domain| domain.busy.is_some()) {
        return Err(still_working());
    }
    let happened = match &step.write {
        Write::Reset => {
            return Ok(Probe::CannotTell(
                "a reset leaves no trace in libvirt; see the guest's uptime".into(),
            ));
        }
        Write::Rollback { name, was_current: true } => {
            let advice = format!("{name} was the current snapshot already; see whether the guest went back");
            return Ok(Probe::CannotTell(advice));
        }
        Write::Rollback { name, .. } => domain.is_some_and(|it| it.current_snapshot.as_ref() == Some(name)),
        // A copy is listed from its first byte, and removed if it fails.
        Write::CreateVolume { pool, from: Some(_), .. } => {
            is_done(target, step, None).await? && {
                target.host(&step.node)?.refresh(pool).await?;
                is_done(target, step, None).await?
            }
        }
        _ => is_done(target, step, domain.as_ref()).await?,
    };
    Ok(if happened { Probe::Happened(Sent::DONE) } else { Probe::NotSeen })
}

/// Only a shutdown and QEMU's copies go on after their call has returned.
pub async fn poll(target: &Target, step: &Step, task: &str, elapsed: Duration) -> Result<Progress, Fault> {
    let host = target.host(&step.node)?;
    let (timeout, force) = match &step.write {
        Write::Shutdown { timeout, force, .. } => (timeout, force),
        Write::Backup { .. } => return copies::poll_backup(host, step.vm, task).await,
        Write::Mirror { slot, path, .. } => return copies::poll_mirror(host, step.vm, slot, path).await,
        _ => return Ok(Progress::DONE),
    };
    let state = host.ask(Command::on("domstate", step.vm)).await;
    let is_off = match state {
        Ok(state) => power_of(&state) == Power::Stopped,
        Err(fault) if fault.failure().code == Code::NotFound && domain_of(target, step).await?.is_none() => {
            true
        }
        Err(fault) => return Err(fault),
    };
    let late = format!("the guest did not shut down within {timeout}");
    Ok(match (is_off, elapsed >= timeout.0, force) {
        (true, ..) => Progress::DONE,
        (false, false, _) => Progress::Running,
        (false, true, true) => Progress::Done(Completion { warning: Some(late), ..Completion::default() }),
        (false, true, false) => {
            let message =
                format!("{late}; allow more with params.timeout, or cut the power with params.force");
            Progress::Failed(Failure::new(Code::Timeout, message).into())
        }
    })
}

async fn domain_of(target: &Target, step: &Step) -> Result<Option<Domain>, Fault> {
    if step.write.needs_no_domain() { Ok(None) } else { target.host(&step.node)?.domain(step.vm).await }
}

async fn is_done(target: &Target, step: &Step, domain: Option<&Domain>) -> Result<bool, Fault> {
    let host = target.host(&step.node)?;
    let at = async |path: &String| host.volume(&Source::Path(path.clone())).await;
    Ok(match &step.write {
        // Its name is this job's alone.
        Write::CreateVolume { pool, name, .. } => {
            host.volume(&Source::Volume { pool: pool.clone(), name: name.clone() }).await?.is_some()
        }
        Write::FillSeed { path, seed } => host.download(path).await? == Some(seed.image().map_err(local)?),
        Write::FillManifest { path, text } => host.download(path).await? == Some(archive::padded(text)),
        Write::DefineFilter { name, xml } => {
            host.filters(vec![name.clone()]).await?.get(name) == Some(&Filter::parse(xml)?)
        }
        Write::RemoveFilter { name, .. } => !host.filter_names().await??.contains(name),
        Write::CopySeed { node, from, path } => {
            let copy = host.download(path).await?;
            copy.is_some() && copy == target.host(node)?.download(from).await?
        }
        Write::GrowVolume { path, size } => at(path).await?.is_some_and(|volume| volume.capacity >= *size),
        Write::DeleteVolume { path } | Write::DeleteMoved { path } => at(path).await?.is_none(),
        Write::Discard { pool, name } => {
            host.volume(&Source::Volume { pool: pool.clone(), name: name.clone() }).await?.is_none()
        }
        // `blockresize` would as readily shrink a disk that somebody else has grown.
        Write::GrowDisk { slot, size } => {
            let info = host.ask(Command::on("domblkinfo", step.vm).with("device", slot)).await?;
            field(&info, "Capacity").and_then(|bytes| bytes.parse().ok()).is_some_and(|has: u64| has >= *size)
        }
        Write::Migrate { to, live, .. } => match target.host(to)?.domain(step.vm).await? {
            Some(there) if there.busy.is_some() => return Err(still_working()),
            Some(there) => domain.is_none_or(|here| *live && here.live.is_none() && there.live.is_some()),
            None => false,
        },
        write => match domain {
            Some(domain) => shows(domain, write),
            None => matches!(
                write,
                Write::StopMirror { .. }
                    | Write::Undefine { .. }
                    | Write::PowerOff { .. }
                    | Write::Shutdown { .. }
            ),
        },
    })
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
        Write::Plug { device, .. } => live(&|live| live.device(device).is_some()),
        Write::Unplug { device, .. } => live(&|live| live.device(device).is_none()),
        Write::Relink { mac, .. } => {
            live(&|live| live.nic(mac).map(|nic| nic.link()) == next.nic(mac).map(|nic| nic.link()))
        }
        Write::SetLimits { slot, .. } => {
            live(&|live| live.disk(slot).map(Drive::limits) == next.disk(slot).map(Drive::limits))
        }
        Write::ChangeMedium { slot, .. } => {
            live(&|live| live.cdrom(slot).map(Drive::source) == next.cdrom(slot).map(Drive::source))
        }
        Write::Mirror { slot, path, .. } => copies::mirror(domain, slot, path).is_some(),
        Write::StopMirror { slot, path } => copies::mirror(domain, slot, path).is_none(),
        Write::Pivot { slot, path, .. } => {
            next.disk(slot).and_then(Drive::source) == Some(Source::Path(path.clone()))
        }
        Write::Start => domain.live.is_some(),
        // If it runs under another number, it did stop, and somebody has started it since.
        Write::Shutdown { run, .. } | Write::PowerOff { run } => {
            live(&|live| run.is_some() && live.run() != *run)
        }
        Write::Pause => domain.power == Power::Paused,
        Write::Resume => domain.power == Power::Running,
        Write::Snapshot { name, .. } => domain.snapshots.contains(name),
        Write::DeleteSnapshot { name } => !domain.snapshots.contains(name),
        // To set the same password again does no harm, so that nothing shows it is no reason for doubt.
        _ => false,
    }
}

fn still_working() -> Fault {
    busy("libvirt is still working on the domain")
}

fn gone(step: &Step) -> Failure {
    Failure::new(Code::NotFound, format_args!("{} is no longer on {}", step.vm, step.node))
}
