//! What a read should show after a step: its write, and then what the controllers make of it.

use vmjobs_schemas::spec::kubevirt::RunStrategy;

use super::api::{CLAIM, CLONE, DATA_VOLUME, INSTANCE, MIGRATION, NODE_LABEL, RESTORE, SNAPSHOT, VM};
use super::fields::cloud_init::own_secrets;
use super::model::{
    Claim, Instance, InstanceSpec, MachineStatus, Migration, Named, PAUSED, RESTART_REQUIRED, Snapshot, find,
    put,
};
use super::seen::Seen;
use super::staged::may_go_live;
use super::step::{Act, Order, Step, Until};
use super::translate::copy_of;
use super::vm::Vm;
use crate::kube::{SECRET, Write};

/// `name` is the job's VM.
pub fn predict(step: &Step, name: &str, seen: &mut Seen) {
    let before = seen.vm.as_ref().map(|vm| vm.template().clone()).unwrap_or_default();
    match (&step.act, step.resumes, &mut seen.vm) {
        (_, Some(strategy), Some(vm)) => vm.object.set_run_strategy(strategy),
        (Act::Ask { order: Order::Kill, .. }, _, Some(vm)) => {
            if matches!(vm.object.run_strategy(), Some(RunStrategy::Always | RunStrategy::Once)) {
                vm.object.set_run_strategy(RunStrategy::Halted);
            }
        }
        (Act::CallOff { .. }, _, Some(vm)) => vm.object.status.requests.retain(|it| it.action != "Start"),
        (Act::Ask { .. } | Act::CallOff { .. } | Act::ClearUp { .. }, ..) => {}
        (Act::Write(write), ..) => store(write, name, seen),
    }
    let Some(vm) = &mut seen.vm else { return };
    match step.until {
        Until::Provisioned => provision(vm),
        Until::Applied | Until::Moved { .. } => {
            provision(vm);
            update_live(vm, &before);
        }
        Until::Running { .. } => {
            provision(vm);
            shut_down(vm);
            boot(vm);
        }
        Until::Stopped { .. } => shut_down(vm),
        Until::Paused { paused } => {
            vm.instance.iter_mut().for_each(|it| it.status.conditions.set(PAUSED, paused))
        }
        Until::Stored
        | Until::Grown { .. }
        | Until::Unlocked
        | Until::Gone
        | Until::Ended
        | Until::Imported { .. }
        | Until::Abandoned { .. } => {}
    }
}

fn store(write: &Write, vm_name: &str, seen: &mut Seen) {
    let (kind, name) = write.target();
    if matches!(write, Write::Delete { .. }) && [MIGRATION, RESTORE, CLONE].contains(kind) {
        return seen.restores.retain(|restore| restore.name() != name);
    }
    if *kind == VM {
        let vm = seen.vm.take().unwrap_or_default();
        seen.vm = write.applied_to(Some(&vm.object)).map(|object| Vm { object, ..vm });
    } else if *kind == CLONE {
        let clone = write.applied_to(None).unwrap_or_default();
        seen.vm = seen.original().map(|original| copy_of(original, vm_name, &clone));
    }
    let Some(vm) = &mut seen.vm else { return };
    if *kind == VM {
        for secret in own_secrets(vm.template()) {
            vm.secrets.entry(secret).or_default();
        }
    } else if *kind == CLAIM {
        let own = write.applied_to(find(&seen.own_claims, name));
        put(&mut seen.own_claims, name, own);
        let grown =
            write.applied_to(vm.claims.get(name)).map(|it| Claim { status: Default::default(), ..it });
        vm.claims.extend(grown.map(|claim| (name.to_owned(), claim)));
    } else if *kind == INSTANCE {
        vm.instance = None;
    } else if *kind == SECRET {
        vm.secrets.insert(name.to_owned(), write.applied_to(None));
    } else if *kind == DATA_VOLUME {
        let mut volume = write.applied_to(find(&seen.own_volumes, name));
        volume.iter_mut().for_each(|volume| volume.status.phase = "Succeeded".to_owned());
        put(&mut seen.own_volumes, name, volume);
    } else if *kind == SNAPSHOT {
        let mut taken = write.applied_to::<Snapshot>(None);
        taken.iter_mut().for_each(|snapshot| snapshot.status.ready_to_use = true);
        seen.snapshots.retain(|snapshot| snapshot.metadata.name != name);
        seen.snapshots.extend(taken);
    } else if *kind == MIGRATION {
        let node =
            write.applied_to::<Migration>(None).and_then(|mut it| it.spec.node_selector.remove(NODE_LABEL));
        let node = seen.nodes.iter().flatten().next().map(|node| node.metadata.name.clone()).or(node);
        if let Some((instance, node)) = vm.instance.as_mut().zip(node) {
            instance.status.node = node;
        }
    } else if let Some(saved) = seen.saved.as_ref().filter(|_| *kind == RESTORE) {
        restore(vm, saved);
    }
}

/// A restore brings back the spec, apart from the run strategy, and leaves the VM's own labels and annotations.
fn restore(vm: &mut Vm, saved: &Vm) {
    let now = std::mem::replace(&mut vm.object.spec, saved.object.spec.clone());
    (vm.object.spec.running, vm.object.spec.run_strategy) = (now.running, now.run_strategy);
    vm.claims.extend(saved.claims.clone());
    vm.secrets.extend(saved.secrets.clone());
}

fn provision(vm: &mut Vm) {
    for template in &vm.object.spec.data_volume_templates {
        let volume = vm.data_volumes.entry(template.name().to_owned()).or_insert_with(|| template.clone());
        volume.status.phase = "Succeeded".to_owned();
    }
}

fn update_live(vm: &mut Vm, stored_before: &InstanceSpec) {
    let Some(boot) = vm.boot() else { return };
    let running = if vm.restart_required() { &boot.spec } else { stored_before };
    let goes_live = may_go_live(boot, running, vm.template());
    vm.object.status.conditions.set(RESTART_REQUIRED, !goes_live);
    vm.object.status.desired_generation = vm.object.metadata.generation;
    if let Some(instance) = vm.instance.as_mut().filter(|_| goes_live) {
        instance.spec = vm.object.template().clone();
        (instance.status.topology.sockets, instance.status.memory.current) = (None, None);
    }
}

fn shut_down(vm: &mut Vm) {
    vm.instance = None;
    let (run_strategy, desired_generation) = (vm.object.run_strategy(), vm.object.status.desired_generation);
    vm.object.status = MachineStatus { run_strategy, desired_generation, ..MachineStatus::default() };
}

fn boot(vm: &mut Vm) {
    let mut instance = Instance { spec: vm.template().clone(), ..Instance::default() };
    instance.status.phase = "Running".to_owned();
    vm.instance = Some(instance);
    (vm.object.status.ready, vm.object.status.desired_generation) = (true, vm.object.metadata.generation);
}
