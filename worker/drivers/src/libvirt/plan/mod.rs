//! From a job and an observation to steps. Nothing here does I/O.

mod cards;
mod cloud_init;
mod compute;
mod disks;
mod draft;
mod new;
mod update;

use uuid::Uuid;
use vmjobs_engine::{Plan, Planned, change};
use vmjobs_schemas::{Action, Code, Failure, Name, Period, Power, spec::WantedPower};

use super::{
    observe::{
        Observed,
        domain::{Domain, Vm},
    },
    steps::{Step, Write},
};

type Request<'a> = vmjobs_engine::Request<'a, Step>;
type Steps = Vec<Planned<Step>>;

pub(super) fn plan(request: &Request<'_>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    let Some(vm) = &observed.vm else { return new::plan(request, observed) };
    let (domain, at) = (&vm.domain, At::of(&vm.domain));
    let steps = match request.action {
        Action::Update | Action::Rebuild => return update::plan(request, observed, vm),
        Action::Delete => delete(observed, vm),
        Action::Start => power(request, domain, WantedPower::Running)?,
        Action::Stop => power(request, domain, WantedPower::Stopped)?,
        Action::Reboot | Action::Reset | Action::Pause | Action::Resume if domain.live.is_none() => {
            return Err(unfit(domain, "is stopped"));
        }
        Action::Reboot => stop_until_done(request, domain)?,
        Action::Reset => vec![at.step(Write::Reset, "reset").interrupting()],
        Action::Pause if domain.power == Power::Paused => Vec::new(),
        Action::Pause => {
            vec![at.step(Write::Pause, "pause").interrupting().changing([change(
                "power",
                domain.power,
                Power::Paused,
            )])]
        }
        Action::Resume => power(request, domain, WantedPower::Running)?,
        Action::Snapshot => [snapshot(request, domain)?, prune(request, domain)].concat(),
        Action::DeleteSnapshot => prune(request, domain),
        Action::Rollback => rollback(request, domain)?,
        Action::Migrate => migrate(request, observed, domain)?,
        action => return Err(Failure::unsupported("action", format_args!("libvirt has no `{action}`"))),
    };
    Ok(steps.into_iter().collect())
}

/// The domain that steps are for.
#[derive(Clone, Debug)]
struct At {
    node: String,
    vm: Uuid,
}

impl At {
    fn of(domain: &Domain) -> Self {
        Self { node: domain.node.clone(), vm: domain.uuid }
    }

    fn step(&self, write: Write, summary: impl Into<String>) -> Planned<Step> {
        Planned::new(Step { node: self.node.clone(), vm: self.vm, write }, summary)
    }

    fn start(&self) -> Planned<Step> {
        self.step(Write::Start, "start").changing([change("power", Power::Stopped, Power::Running)])
    }

    fn autostart(&self, on: bool) -> Planned<Step> {
        self.step(Write::SetAutostart { on }, "set autostart").changing([change("autostart", !on, on)])
    }
}

fn unfit(domain: &Domain, why: impl std::fmt::Display) -> Failure {
    Failure::new(Code::InvalidState, format_args!("{} {why}", domain.next.name()))
}

/// For what needs a definition that lasts, and that no saved memory depends on.
fn require_settled(domain: &Domain) -> Result<(), Failure> {
    match (domain.persistent, domain.saved) {
        (false, _) => {
            Err(unfit(domain, "is transient: it has no definition, and would vanish if it stopped"))
        }
        (_, true) => Err(unfit(domain, "has its memory saved to disk; start it first")),
        _ => Ok(()),
    }
}

fn power(request: &Request<'_>, domain: &Domain, wanted: WantedPower) -> Result<Steps, Failure> {
    let at = At::of(domain);
    let changed = [change("power", domain.power, wanted)];
    Ok(match (wanted, domain.power) {
        (WantedPower::Running, Power::Running) | (WantedPower::Stopped, Power::Stopped) => Vec::new(),
        (WantedPower::Running, Power::Stopped) => vec![at.start()],
        (WantedPower::Running, Power::Paused) => vec![at.step(Write::Resume, "resume").changing(changed)],
        (WantedPower::Running, Power::Unknown) if domain.busy => Vec::new(),
        (WantedPower::Running, Power::Unknown) => {
            return Err(unfit(domain, "has crashed; stop it with force"));
        }
        (WantedPower::Stopped, _) => stop(request, domain)?
            .into_iter()
            .map(|step| step.interrupting().changing(changed.clone()))
            .collect(),
    })
}

/// Gently, and with `force` then hard.
fn stop(request: &Request<'_>, domain: &Domain) -> Result<Steps, Failure> {
    require_settled(domain)?;
    let (at, force, timeout) = (At::of(domain), request.job.params.force, request.shutdown_timeout());
    let listens = domain.power == Power::Running;
    if !listens && !force {
        return Err(unfit(
            domain,
            "is not executing, so it cannot shut down; resume it, or set params.force",
        ));
    }
    let gently = at.step(Write::Shutdown { timeout: Period(timeout), force, run: None }, "shut down");
    let hard = at.step(Write::PowerOff { run: None }, "power off");
    let is_worth_asking = listens && !(force && timeout.is_zero());
    Ok(is_worth_asking.then_some(gently).into_iter().chain(force.then_some(hard)).collect())
}

/// A new QEMU process, unlike a reboot from inside the guest, takes up what is staged and leaves a trace.
fn stop_until_done(request: &Request<'_>, domain: &Domain) -> Result<Steps, Failure> {
    let start = At::of(domain).start().step;
    Ok(stop(request, domain)?.into_iter().map(|step| step.until_done(start.clone())).collect())
}

/// The definition goes last, so that another job can finish what this one could not.
fn delete(observed: &Observed, vm: &Vm) -> Steps {
    let (domain, at) = (&vm.domain, At::of(&vm.domain));
    let mut steps = Vec::new();
    if domain.live.is_some() {
        let changed = [change("power", domain.power, Power::Stopped)];
        steps.push(at.step(Write::PowerOff { run: None }, "power off").interrupting().changing(changed));
    }
    for disk in domain.next.disks().filter(|disk| disk.is_private()) {
        let volume = vm.disks.get(&disk.slot()).and_then(|backing| backing.volume.as_ref());
        if let Some(volume) = volume.filter(|volume| !observed.survey.needs(volume)) {
            let write = Write::DeleteVolume { path: volume.path.clone() };
            steps.push(at.step(write, format!("delete {}", disk.slot())));
        }
    }
    steps.extend(observed.survey.seeds.iter().map(|path| cloud_init::delete(&at, path)));
    steps.extend(domain.persistent.then(|| at.step(Write::Undefine, "undefine")));
    steps
}

fn snapshot(request: &Request<'_>, domain: &Domain) -> Result<Steps, Failure> {
    require_settled(domain)?;
    let name = request.snapshot_name();
    // libvirt keeps a snapshot in a file of that name, and QEMU takes a number for a snapshot's id.
    let is_usable = !name.contains('/') && !name.starts_with('.') && name.parse::<u64>().is_err();
    if !is_usable || name.parse::<Name>().is_err() || name.len() > 200 {
        let why = "must be up to 200 bytes of printable text, with no `/`, no `.` in front, and not a number";
        return Err(Failure::invalid("params.snapshot", why));
    }
    if domain.snapshots.contains(&name) {
        return Err(Failure::new(Code::AlreadyExists, format_args!("there is a snapshot `{name}` already")));
    }
    if domain.live.is_some() && !request.job.params.with_memory {
        let why = "a snapshot of a running guest includes its memory, and the guest stands still while \
                   that is written; set this to allow it, or stop the VM";
        return Err(Failure::unsupported("params.with_memory", why));
    }
    let changed = [change(format!("snapshots.{name}"), (), &name)];
    Ok(vec![
        At::of(domain)
            .step(Write::Snapshot { name: name.clone() }, format!("snapshot {name}"))
            .changing(changed),
    ])
}

fn prune(request: &Request<'_>, domain: &Domain) -> Steps {
    let delete = |name: &str| {
        let step = At::of(domain)
            .step(Write::DeleteSnapshot { name: name.into() }, format!("delete snapshot {name}"));
        step.changing([change(format!("snapshots.{name}"), name, ())])
    };
    request.snapshots_to_delete(domain.snapshots.iter().map(String::as_str)).into_iter().map(delete).collect()
}

fn rollback(request: &Request<'_>, domain: &Domain) -> Result<Steps, Failure> {
    require_settled(domain)?;
    let name = request.snapshot_name();
    if !domain.snapshots.contains(&name) {
        return Err(Failure::new(Code::NotFound, format_args!("params.snapshot: there is no `{name}`")));
    }
    let summary = format!("roll back to {name}");
    Ok(vec![At::of(domain).step(Write::Rollback { name, was_current: false }, summary).interrupting()])
}

fn migrate(request: &Request<'_>, observed: &Observed, domain: &Domain) -> Result<Steps, Failure> {
    let params = &request.job.params;
    if params.storage.is_some() {
        return Err(Failure::unsupported("params.storage", "a migration moves no disks here"));
    }
    if params.timeout.is_some() {
        return Err(Failure::unsupported("params.timeout", "a migration takes as long as it needs here"));
    }
    let Some(to) = observed.destination.as_ref().filter(|to| to.node != domain.node) else {
        return Ok(Vec::new());
    };
    require_settled(domain)?;
    if let Some(slot) = to.lacks.first() {
        return Err(unfit(domain, format_args!("has `{slot}` outside the pools that {} shares", to.node)));
    }
    if !domain.snapshots.is_empty() {
        return Err(unfit(domain, "has snapshots, which libvirt cannot migrate"));
    }
    let write = Write::Migrate { to: to.node.clone(), live: domain.live.is_some() };
    let moved = [change("node", &domain.node, &to.node)];
    let mut steps = vec![At::of(domain).step(write, format!("migrate to {}", to.node)).changing(moved)];
    if domain.autostart {
        // It is a setting of the host, which does not travel.
        let there = At { node: to.node.clone(), vm: domain.uuid };
        steps.push(there.step(Write::SetAutostart { on: true }, "set autostart"));
    }
    Ok(steps)
}
