//! Making a VM, and bringing it to a spec.

use serde_json::{Value, json};
use vmjobs_engine::{Planned, change, changes};
use vmjobs_schemas::spec::kubevirt::{RunStrategy, names};
use vmjobs_schemas::{Change, Code, Failure, Power, Sensitive, VmSpec};

use super::Planner;
use crate::kube::object::{get, items, name, named, set, text};
use crate::kube::quantity::write_size;
use crate::kube::{SECRET, Write};
use crate::kubevirt::api::{CLAIM, CLONE, SNAPSHOT, VM};
use crate::kubevirt::fields::disks::{Parts, REQUEST};
use crate::kubevirt::fields::{self, Edit, cloud_init, compute, nics};
use crate::kubevirt::observe::Observed;
use crate::kubevirt::steps::{Act, Step, Until};
use crate::kubevirt::vm::Vm;

impl Planner<'_> {
    fn new_name(&self) -> Result<&str, Failure> {
        let name = self.request.job.subject();
        names::object_name(name).map_err(fields::invalid("vm"))?;
        if name.len() > 63 {
            return Err(Failure::invalid("vm", "a VM's name is at most 63 characters"));
        }
        Ok(name)
    }

    /// The VM is made halted, so that its Secret can name it as owner before the first boot.
    pub(super) fn create(&mut self) -> Result<(), Failure> {
        let name = self.new_name()?.to_owned();
        let Edit { object, secret, .. } =
            fields::write(&fields::blank(&name), self.request.job.vm_spec(), &self.marker)?;
        self.vm = Vm {
            object,
            secrets: secret.iter().map(|it| (self::name(it).to_owned(), Value::Null)).collect(),
            ..Vm::default()
        };
        if compute::guest_memory(self.vm.template()).is_none() {
            return Err(compute::no_memory());
        }
        let step = Step::write(Write::create(VM, self.vm.object.clone()), Until::Provisioned);
        let changed = differences(&Vm::default(), &self.vm);
        self.plan.push(Planned::new(step, "create").creating(Some(name)).changing(changed));
        self.update()
    }

    pub(super) fn clone_from(&mut self, observed: &Observed) -> Result<(), Failure> {
        let (target, params) = (self.new_name()?.to_owned(), &self.request.job.params);
        let from = params.from.as_deref().unwrap_or_default();
        let missing = || Failure::new(Code::NotFound, format_args!("params.from: {from} does not exist"));
        let source = observed.source.as_ref().ok_or_else(missing)?;
        if params.full == Some(false) {
            return Err(Failure::unsupported("params.full", "a KubeVirt clone never depends on its source"));
        }
        let (kind, source_name) = match &params.snapshot {
            Some(_) => (SNAPSHOT, name(self.usable_snapshot(&observed.snapshots, from)?)),
            None => (VM, from),
        };
        let spec = json!({
            "source": {"apiGroup": kind.group(), "kind": kind.name, "name": source_name},
            "target": {"apiGroup": VM.group(), "kind": VM.name, "name": target},
        });
        let clone = json!({"metadata": {"name": self.marker.name_for(&target, "clone")}, "spec": spec});
        let step = Step::write(Write::create(CLONE, clone), Until::Ended);
        self.vm = copy_of(source, &target);
        self.plan.push(Planned::new(step, format!("clone {from}")).creating(Some(target)));
        self.update()
    }

    pub(super) fn update(&mut self) -> Result<(), Failure> {
        let (before, run_state) = (self.vm.clone(), self.wanted_run_state()?);
        let stays_up = self.vm.boot().is_some() && self.vm.is_meant_to_run() && run_state.runs != Some(false);
        self.configure(&before, "configure", if stays_up { Until::Applied } else { Until::Stored })?;

        let was_staged = before.restart_required() || self.request.reboot_required;
        let is_staged = match self.vm.template() == before.template() {
            // What an earlier job staged is no reason to restart, unless this job asks for it too.
            true => {
                was_staged && (self.has_done(|step| step.until == Until::Applied) || self.differs_from_boot())
            }
            false => was_staged || !may_go_live(before.template(), self.vm.template()),
        };
        let may_restart = self.request.may_restart() && self.vm.power() != Power::Paused;
        if self.request.stopped {
            self.stop_for_now(false)?;
        } else if stays_up && is_staged && may_restart {
            self.choose(run_state.strategy);
            self.restart(false)?;
        } else {
            self.plan.reboot_required = stays_up && is_staged;
        }
        self.reach(run_state)
    }

    /// Applies the job's spec to `self.vm`, as a change from `stored`, which the cluster holds.
    pub(super) fn configure(&mut self, stored: &Vm, summary: &str, until: Until) -> Result<(), Failure> {
        let Edit { object, secret, grow } =
            fields::write(&self.vm, self.request.job.vm_spec(), &self.marker)?;
        self.vm.object = object;
        let mut create_secret = None;
        if let Some(secret) = secret.map(|secret| self.owned(secret)) {
            self.vm.secrets.insert(name(&secret).to_owned(), secret.clone());
            if !self.has_written_to(&SECRET, name(&secret)) {
                let step = Step::write(Write::create(SECRET, secret), Until::Stored);
                create_secret = Some(Planned::new(step, "store cloud-init data"));
            }
        }
        let changed = differences(stored, &self.vm);
        if self.vm.object == stored.object {
            self.plan.steps.extend(create_secret.map(|planned| planned.changing(changed)));
        } else {
            let adds_disks =
                self.vm.object["spec"]["dataVolumeTemplates"] != stored.object["spec"]["dataVolumeTemplates"];
            let until = match until {
                Until::Applied if self.vm.template() != stored.template() => Until::Applied,
                _ if adds_disks => Until::Provisioned,
                _ => Until::Stored,
            };
            self.plan.steps.extend(create_secret);
            self.plan.push(
                Planned::new(Step::new(Act::patch(stored, &self.vm.object), until), summary)
                    .changing(changed),
            );
        }
        for (disk, size) in grow {
            let parts = Parts::of(&self.vm, &disk);
            let mut claim = parts.claim.clone();
            set(&mut claim, &[&["spec"], &REQUEST[..]].concat(), write_size(&size));
            let step = Step::write(Write::patch(CLAIM, parts.claim, &claim, "changed"), Until::Stored);
            let grown = change(format!("disks.{disk}.size"), parts.size(), size);
            self.plan.push(Planned::new(step, format!("grow {disk}")).changing([grown]));
        }
        Ok(())
    }

    /// Whether the running guest lacks something that the job's spec asks for.
    fn differs_from_boot(&self) -> bool {
        let mut booted = self.vm.clone();
        set(
            &mut booted.object,
            &["spec", "template", "spec"],
            self.vm.boot().map(|boot| boot["spec"].clone()),
        );
        let edit = fields::write(&booted, self.request.job.vm_spec(), &self.marker);
        edit.is_ok_and(|edit| edit.object["spec"]["template"]["spec"] != *booted.template())
    }
}

/// What KubeVirt makes of `source`: halted, and with no MAC addresses.
fn copy_of(source: &Vm, name: &str) -> Vm {
    let mut copy =
        Vm { object: source.with_run_strategy(RunStrategy::Halted), instance: None, ..source.clone() };
    set(&mut copy.object, &["metadata", "name"], name);
    set(&mut copy.object, &["metadata", "uid"], "");
    set(&mut copy.object, &["status"], Value::Null);
    let interfaces = copy.object.pointer_mut("/spec/template/spec/domain/devices/interfaces");
    for interface in interfaces.and_then(Value::as_array_mut).into_iter().flatten() {
        set(interface, &["macAddress"], Value::Null);
    }
    copy
}

/// The fields that differ. Power and run strategy are left to the steps that change them.
fn differences(before: &Vm, after: &Vm) -> Vec<Change> {
    let state = |vm| VmSpec { power: None, ..fields::read(vm) };
    let mut changed = changes(state(before), state(after));
    if let Some((field, [had, has])) = cloud_init::hidden_change(before, after) {
        let hidden = |is_set: bool| is_set.then_some(Sensitive::HIDDEN);
        changed.push(change(format!("cloud_init.{field}"), hidden(had), hidden(has)));
    }
    changed
}

/// A forecast for dry runs: more sockets, more memory and further cards are all that can be plugged in.
fn may_go_live(before: &Value, after: &Value) -> bool {
    let grows = |old: Option<u64>, new: Option<u64>| {
        old.zip(new).is_some_and(|(old, new)| (old..=old.saturating_mul(4)).contains(&new))
    };
    let (sockets, guest) = (["domain", "cpu", "sockets"], ["domain", "memory", "guest"]);
    let bytes = |template| compute::guest_memory(template).map(|size| size.bytes());
    let mut rest = after.clone();
    if grows(get(before, &sockets).as_u64(), get(after, &sockets).as_u64()) {
        set(&mut rest, &sockets, get(before, &sockets).clone());
    }
    if grows(bytes(before), bytes(after)) {
        set(&mut rest, &guest, get(before, &guest).clone());
    }
    for path in [&nics::INTERFACES[..], &["networks"]] {
        let is_old = |item: &&Value| named(get(before, path), text(&item["name"])).is_some();
        if get(before, path).is_array() {
            set(&mut rest, path, Vec::from_iter(items(get(after, path)).iter().filter(is_old).cloned()));
        }
    }
    rest == *before
}
