//! The smallest platform that has every kind of behaviour which the engine has to deal with.
//!
//! `memory` is staged until the next start, `cpu` changes only while the VM is off, and a VM with more than 64 GiB
//! does not start.

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::{Action, Code, Failure, Power, Resource, Sensitive, Thing, ThingKind, VmSpec};

use crate::*;

#[derive(Clone, Debug)]
pub struct Vm {
    pub uid: String,
    pub power: Power,
    pub stored: Value,
    pub booted: Value,
    pub boots: u32,
    pub disks: Vec<(String, Ownership)>,
    pub snapshots: Vec<(String, Value)>,
    pub lock: Option<String>,
    pub addresses: Vec<String>,
}

impl Vm {
    pub fn new(power: Power) -> Self {
        let stored = json!({"cpu": {"cores": 2}, "memory": "2GiB", "disks": {"boot": {"size": "8GiB"}}});
        let disks = vec![("disk-0".into(), Ownership::Sole)];
        let (snapshots, addresses) = (Vec::new(), Vec::new());
        Self {
            uid: "first".into(),
            power,
            booted: stored.clone(),
            stored,
            boots: 0,
            disks,
            snapshots,
            lock: None,
            addresses,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    Define,
    Furnish,
    Set(String, Value),
    SetPassword,
    Power(Power),
    Reboot { boots: u32 },
    NewDisk,
    DeleteDisk(String),
    Snapshot(String),
    DeleteSnapshot(String),
    Rollback(String),
    Undefine,
}

/// What becomes of a write.
pub enum Trouble {
    Ignored,
    Refused(Fault),
    /// It takes effect, and nobody can tell.
    Unanswered,
    /// It takes effect, but only once the probe has seen no sign of it.
    Slow,
    /// It takes effect, and its task then fails.
    TaskFails,
    /// It is lost, and the VM is then changed so that it can no longer arrive.
    Overtaken(fn(&mut Option<Vm>)),
}

type Saboteur = Box<dyn FnMut(&Write) -> Option<Trouble> + Send>;

#[derive(Default)]
pub struct Toy {
    pub vm: Mutex<Option<Vm>>,
    pub writes: Mutex<Vec<Write>>,
    pub reads: Mutex<usize>,
    is_overtaken: Mutex<bool>,
    is_slow: Mutex<bool>,
    /// After this many writes, the credential has no rights.
    pub rights_end: Mutex<Option<usize>>,
    pub trouble: Mutex<Option<Saboteur>>,
}

impl Toy {
    fn check_rights(&self) -> Result<(), Fault> {
        let has_none = self.rights_end.lock().is_some_and(|end| self.writes.lock().len() >= end);
        if has_none { Err(Failure::new(Code::PermissionDenied, "no rights").into()) } else { Ok(()) }
    }
}

fn apply(write: &Write, slot: &mut Option<Vm>) {
    match write {
        Write::Define => *slot = Some(Vm { disks: Vec::new(), ..Vm::new(Power::Stopped) }),
        Write::Undefine => *slot = None,
        _ => {}
    }
    let Some(vm) = slot else { return };
    match write {
        Write::Set(field, value) => vm.stored[field] = value.clone(),
        Write::Power(Power::Running) if vm.power == Power::Paused => vm.power = Power::Running,
        Write::Power(Power::Running) | Write::Reboot { .. } => {
            (vm.power, vm.booted, vm.boots) = (Power::Running, vm.stored.clone(), vm.boots + 1);
        }
        Write::Power(power) => vm.power = *power,
        Write::Furnish | Write::NewDisk => {
            vm.disks.insert(0, (format!("disk-{}", vm.disks.len()), Ownership::Sole))
        }
        Write::DeleteDisk(name) => vm.disks.retain(|(disk, _)| disk != name),
        Write::Snapshot(name) => vm.snapshots.push((name.clone(), vm.stored.clone())),
        Write::DeleteSnapshot(name) => vm.snapshots.retain(|(snapshot, _)| snapshot != name),
        Write::Rollback(name) => {
            vm.stored = vm.snapshots.iter().find(|(snapshot, _)| snapshot == name).unwrap().1.clone();
        }
        Write::Define | Write::Undefine | Write::SetPassword => {}
    }
}

fn step(write: Write) -> Planned<Write> {
    let summary = format!("{write:?}");
    Planned::new(write, summary)
}

fn configure(spec: &VmSpec, vm: &Vm) -> Plan<Write> {
    let mut plan = Plan::default();
    for (field, value) in json!(spec).as_object().unwrap() {
        match field.as_str() {
            "cloud_init" if value == &json!({}) => {}
            "cloud_init" if value["password"].is_string() => {
                plan.push(step(Write::SetPassword).changing_unseen([change(
                    "cloud_init.password",
                    (),
                    Sensitive::HIDDEN,
                )]));
            }
            "cloud_init" if value["ssh_keys"].is_array() && vm.stored[field] != *value => {
                let old = Vec::deserialize(&vm.stored[field]["ssh_keys"]).unwrap_or_default();
                plan.push(step(Write::Set(field.clone(), value.clone())).leaving_keys(old));
            }
            "labels" => {
                let mut labels = vm.stored[field].as_object().cloned().unwrap_or_default();
                labels.extend(value.as_object().unwrap().clone());
                labels.retain(|_, value| !value.is_null());
                if !changes(&vm.stored[field], &labels).is_empty() {
                    plan.push(step(Write::Set(field.clone(), labels.into())));
                }
            }
            _ if changes(&vm.stored[field], value).iter().all(|change| change.from == change.to) => {}
            "cpu" if vm.power != Power::Stopped => {
                plan.then_needs = Some(Precondition::Stopped(vec!["cpu.cores".into()]))
            }
            _ => plan.push(step(Write::Set(field.clone(), value.clone()))),
        }
    }
    plan
}

fn delete_disks<'a>(disks: impl Iterator<Item = &'a (String, Ownership)>) -> Plan<Write> {
    let mut plan = Plan::default();
    for (name, ownership) in disks {
        plan.destroy_or_spare(
            step(Write::DeleteDisk(name.clone())),
            Thing::new(ThingKind::Disk, name),
            ownership.clone(),
        );
    }
    plan
}

#[async_trait]
impl Driver for Toy {
    const SUPPORT: &'static Support = &Support {
        driver: "toy",
        subject: Subject::Vm,
        actions: Action::ALL,
        fields: &["cpu", "memory", "disks", "image", "description", "cloud_init", "labels", "power"],
        params: &["force", "destroy_detached", "snapshot", "prefix", "keep"],
        only_when_new: &["image"],
        write_only: &["cloud_init.password"],
        staged_unseen: &["cloud_init"],
        asks_agent: true,
        reports_usage: false,
        has_nodes: false,
    };

    type Seen = Option<Vm>;
    type Step = Write;

    async fn read(&self, _: &Locator<'_>, _: &Needs<'_>) -> Result<Option<Vm>, Fault> {
        *self.reads.lock() += 1;
        Ok(self.vm.lock().clone())
    }

    fn view(&self, seen: &Option<Vm>) -> Option<View> {
        let (vm, spec) = (seen.as_ref()?, |state| VmSpec::deserialize(state).unwrap());
        let (uid, power, addresses) = (Some(vm.uid.clone()), Some(vm.power), vm.addresses.clone());
        let resource = Resource { id: "web".into(), uid, power, addresses, ..Resource::default() };
        let mut view = View::new(resource, spec(&vm.stored));
        if vm.power != Power::Stopped {
            view.runs_with(VmSpec { memory: spec(&vm.booted).memory, ..spec(&vm.stored) });
        }
        view.snapshots = vm.snapshots.iter().map(|(name, _)| Snapshot::new(name, true)).collect();
        view.busy.clone_from(&vm.lock);
        Some(view)
    }

    fn boot_slot(&self, seen: &Option<Vm>, _: &VmSpec) -> Option<String> {
        seen.as_ref().map_or(Some(BOOT.into()), |vm| vm.stored["disks"].as_object()?.keys().min().cloned())
    }

    fn translate(&self, request: &Request<'_, Write>, seen: &Option<Vm>) -> Result<Plan<Write>, Failure> {
        let (Some(vm), false) = (seen, matches!(request.op, Op::Create(_))) else {
            return Ok(Plan::from_iter([
                step(Write::Define).creating(Some("web".into())),
                step(Write::Furnish),
            ]));
        };
        Ok(match request.op {
            Op::Configure(spec) if spec.to_value().to_string().contains("refused") => {
                return Err(Failure::invalid("spec", "has a value that is refused"));
            }
            Op::Configure(spec) => configure(spec.vm(), vm),
            Op::ReplaceBootDisk(_) | Op::Rollback(_) | Op::Delete(_) if vm.power != Power::Stopped => {
                Plan::needs_stopped()
            }
            Op::Power(PowerOp::Shutdown { .. } | PowerOp::Reboot { .. }) if vm.power == Power::Paused => {
                Plan::needs_running()
            }
            Op::Power(PowerOp::Start | PowerOp::Resume) => step(Write::Power(Power::Running)).into(),
            Op::Power(PowerOp::Pause) => step(Write::Power(Power::Paused)).into(),
            Op::Power(PowerOp::Shutdown { .. } | PowerOp::PowerOff) => {
                step(Write::Power(Power::Stopped)).into()
            }
            Op::Power(PowerOp::Reboot { .. }) => step(Write::Reboot { boots: vm.boots }).into(),
            Op::Power(PowerOp::Reset) => Plan::needs_stopped(),
            Op::ReplaceBootDisk(_) => step(Write::NewDisk).into(),
            Op::CleanUp => {
                let old = vm
                    .disks
                    .iter()
                    .filter(|(name, _)| name == "disk-0" && request.done.contains(&Write::NewDisk));
                delete_disks(old)
            }
            Op::Snapshot { name, .. } => step(Write::Snapshot(name.into())).into(),
            Op::DeleteSnapshot(name) => {
                let snapshot = Thing::new(ThingKind::Snapshot, name);
                step(Write::DeleteSnapshot(name.into())).destroying(snapshot, Ownership::Sole).into()
            }
            Op::Rollback(name) => step(Write::Rollback(name.into())).into(),
            Op::Delete(_) => {
                let mut plan = delete_disks(vm.disks.iter());
                let (thing, ownership) = match vm.uid.as_str() {
                    "shared" => ((ThingKind::Vm, "web"), Ownership::Unproven("a clone needs it".into())),
                    "with a detached disk" => ((ThingKind::Disk, "old"), Ownership::Detached),
                    _ => ((ThingKind::Vm, "web"), Ownership::Sole),
                };
                plan.push(step(Write::Undefine).destroying(Thing::new(thing.0, thing.1), ownership));
                plan
            }
            // A driver that is wrong, for the guard to catch.
            Op::Migrate(_) => delete_disks(vm.disks.iter()),
            op => return Err(op.unsupported()),
        })
    }

    fn predict(&self, step: &Write, _: &Call<'_>, seen: &mut Option<Vm>) {
        apply(step, seen);
    }

    fn took_effect(&self, request: &Request<'_, Write>, seen: &Option<Vm>) -> Option<bool> {
        match request.done.last()? {
            Write::Reboot { boots } => Some(seen.as_ref()?.boots > *boots),
            Write::NewDisk => Some(seen.as_ref()?.disks.len() > 1),
            _ => None,
        }
    }

    fn start_again(&self, _: &Option<Vm>) -> Option<Write> {
        Some(Write::Power(Power::Running))
    }

    async fn prepare(&self, step: &mut Write, _: &Call<'_>) -> Result<Prepared, Fault> {
        let is_so = self.vm.lock().as_ref().is_some_and(|vm| *step == Write::Power(vm.power));
        Ok(if is_so { Prepared::Skip } else { Prepared::Needed })
    }

    async fn send(&self, step: &Write, _: &Call<'_>) -> Result<Sent, Fault> {
        self.check_rights()?;
        let mut vm = self.vm.lock();
        let answer = match self.trouble.lock().as_mut().and_then(|trouble| trouble(step)) {
            None => Ok(Sent::DONE),
            Some(Trouble::Ignored) => return Ok(Sent::DONE),
            Some(Trouble::Refused(fault)) => return Err(fault),
            Some(Trouble::Unanswered) => Err(Fault::Unanswered(Failure::new(Code::Unanswered, "no reply"))),
            Some(Trouble::Slow) => {
                *self.is_slow.lock() = true;
                Err(Fault::Unanswered(Failure::new(Code::Unanswered, "no reply")))
            }
            Some(Trouble::Overtaken(change)) => {
                change(&mut vm);
                *self.is_overtaken.lock() = true;
                return Err(Fault::Unanswered(Failure::new(Code::Unanswered, "no reply")));
            }
            Some(Trouble::TaskFails) => Ok(Sent::Task("task".into())),
        };
        let is_too_large =
            vm.as_ref().is_some_and(|vm| vm.power == Power::Stopped && vm.stored["memory"] == "4TiB");
        if *step == Write::Power(Power::Running) && is_too_large {
            return Err(Failure::new(Code::TaskFailed, "cannot allocate memory").into());
        }
        self.writes.lock().push(step.clone());
        apply(step, &mut vm);
        answer
    }

    async fn poll(&self, _: &Write, _: &str, _: &Call<'_>) -> Result<Progress, Fault> {
        self.check_rights()?;
        Ok(Progress::Failed(Failure::new(Code::TaskFailed, "the task failed").into()))
    }

    async fn probe(&self, _: &Write, _: &Call<'_>) -> Result<Probe, Fault> {
        self.check_rights()?;
        Ok(if *self.is_overtaken.lock() {
            Probe::Replan
        } else if *self.is_slow.lock() {
            Probe::NotSeen
        } else {
            Probe::CannotTell("look for yourself".into())
        })
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.check_rights()
    }

    async fn installation(&self) -> Result<crate::Installation, Fault> {
        Ok(crate::Installation::default())
    }

    async fn check(&self) -> Vec<Finding> {
        Vec::new()
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        Ok(Vec::new())
    }
}
