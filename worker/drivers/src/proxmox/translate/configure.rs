//! Applying a spec: one write to the configuration, and one more for each disk that grows or file that loses a key.

use vmjobs_engine::{Options, Plan, Planned, Precondition, change};
use vmjobs_schemas::{Change, Code, Failure, Sensitive, Size, VmSpec};

use crate::proxmox::{
    fields::{self, disks, login},
    model::{
        Edit, Seen, Step, Vm, Write, is_always_live, is_live,
        keys::{index, is_firmware_volume, is_slot, nic_index},
    },
};

pub fn configure(spec: &VmSpec, options: Options, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let edit = fields::edit(spec, vm, seen)?;
    let filtering = super::firewall::next_writes(spec, options.keeps_filters, vm, seen)?;
    if !filtering.steps.is_empty() {
        return Ok(filtering);
    }
    if disks::detached_despite_protection(&edit, vm).is_some() {
        return Ok(set(Edit::of("protection", edit.set.get("protection").cloned()), vm).into());
    }
    // The guest comes first: once `sshkeys` is written, nothing shows which keys it held.
    let removed = login::removed_keys(spec, &vm.config);
    let revoking = revoke(&removed, spec, vm, seen);
    if !revoking.steps.is_empty() {
        return Ok(Plan { then_replan: true, ..revoking });
    }
    let mut plan = Plan::default();
    if !edit.is_empty() {
        plan.push(match &seen.key_files {
            Some(Err(why)) => {
                Planned { remark: Some(why.message.clone()), ..set(edit, vm).leaving_keys(removed) }
            }
            _ => set(edit, vm),
        });
    }

    // A disk that the edit adds is grown after the next read, which tells its size.
    let mut unattached = Vec::new();
    for (slot, size) in spec.disks.iter().filter_map(|(slot, disk)| Some((slot, disk.value()?.size?))) {
        let Some(drive) = vm.config.drive(slot).filter(|drive| drive.size() < Some(size)) else { continue };
        if !vm.is_up() || vm.in_force.drive(slot).is_some_and(|attached| attached.volume() == drive.volume())
        {
            plan.push(grow(vm, slot, size));
        } else {
            unattached.push(format!("disks.{slot}.size"));
        }
    }
    plan.then_needs = (!unattached.is_empty()).then_some(Precondition::Stopped(unattached));
    Ok(plan)
}

/// cloud-init only ever adds keys, so each file of the guest that has a removed one is written without it.
fn revoke(removed: &[String], spec: &VmSpec, vm: &Vm, seen: &Seen) -> Plan<Step> {
    let wanted = login::wanted_keys(spec);
    let files = seen.key_files.iter().flatten().flatten();
    let steps = files.filter_map(|file| {
        let write = Write::GuestFile { path: file.path.clone(), content: file.without(removed, &wanted)? };
        Some(Planned::new(Step::on(vm, write), format!("remove SSH keys from {}", file.path)))
    });
    steps.collect()
}

fn set(edit: Edit, vm: &Vm) -> Planned<Step> {
    let summary = format!("set {}", edit.keys().collect::<Vec<_>>().join(", "));
    let name = edit.names("name").then(|| change("proxmox.name", vm.name(), edit.value("name", vm)));
    let unseen: Vec<_> =
        name.into_iter().chain(password_change(&edit, vm)).chain(reconnections(&edit, vm)).collect();
    // Sending half-written keys again only nudges Proxmox. If they stay staged, the result says so.
    let is_only_a_nudge = edit.is_stored_in(vm);
    let write = Write::Configure { digest: vm.digest(), in_task: needs_task(&edit, vm), edit };
    let planned = Planned::new(Step::on(vm, write), summary).changing_unseen(unseen);
    if is_only_a_nudge { planned.traceless() } else { planned }
}

fn password_change(edit: &Edit, vm: &Vm) -> Option<Change> {
    let [from, to] = [vm.config.get("cipassword"), edit.value("cipassword", vm)]
        .map(|password| password.map(|_| Sensitive::HIDDEN));
    edit.names("cipassword").then(|| change("cloud_init.password", from, to))
}

/// A hot-plug that fails leaves the NIC on no bridge. Taking the value back does not connect it; only a start does.
fn reconnections<'a>(edit: &'a Edit, vm: &'a Vm) -> impl Iterator<Item = Change> + 'a {
    let reverted = edit.revert.iter().filter(|key| vm.is_up() && nic_index(key).is_some());
    reverted.filter_map(|key| {
        let (held, staged) = (vm.in_force.properties(key), vm.config.get(key)?);
        let was_tried = is_live(key, Some(staged), &vm.in_force);
        let is_moved =
            vm.is_half_written(key) || vm.config.properties(key).get("bridge") != held.get("bridge");
        let bridge = held.get("bridge").filter(|_| was_tried && is_moved)?;
        Some(change(format!("connections.{key}"), (), bridge))
    })
}

/// Storage can be slow, and so can a guest that has to accept or give up a device. Only a task is sure to leave a
/// trace of a password, or of an address that a running guest has yet to get. Anything else is one quick call.
fn needs_task(edit: &Edit, vm: &Vm) -> bool {
    let plugs = |key| {
        vm.is_up()
            && !is_always_live(key)
            && is_live(key, edit.set.get(key).map(String::as_str), &vm.in_force)
    };
    let readdresses = vm.is_up() && edit.set.keys().any(|key| index(key, "ipconfig").is_some());
    edit.set.contains_key("cipassword")
        || readdresses
        || edit.keys().any(|key| is_slot(key) || is_firmware_volume(key) || plugs(key))
}

pub fn grow(vm: &Vm, slot: &str, size: Size) -> Planned<Step> {
    Planned::new(Step::on(vm, Write::Grow { slot: slot.to_owned(), size }), format!("grow {slot} to {size}"))
}

pub fn set_password(user: &str, password: &Sensitive, vm: &Vm) -> Result<Plan<Step>, Failure> {
    if !vm.in_force.has_agent() {
        return Err(Failure::new(
            Code::InvalidState,
            "vm: it has no guest agent; set proxmox.agent, which takes effect at a start",
        ));
    }
    if !password.expose().is_ascii() {
        return Err(Failure::invalid("params.password", "Proxmox may garble letters beyond ASCII"));
    }
    let step = Planned::new(
        Step::on(vm, Write::SetPassword { user: user.into() }),
        format!("set the password of {user}"),
    );
    Ok(step.changing_unseen([change(format!("passwords.{user}"), (), Sensitive::HIDDEN)]).into())
}
