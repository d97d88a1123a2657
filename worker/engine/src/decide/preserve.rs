//! What keeps today's value through a rollback or a restore. It is configured again afterwards, so no driver needs code for it.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use vmjobs_schemas::{
    Change, Code, Failure, FieldPath, Job, Patch, Power, Size, Spec, VmSpec,
    spec::paths::{Selection, names_along},
};

use super::{
    Decider, Flow,
    revert::{fit_boot_order, patch},
};
use crate::{
    changes::changes,
    driver::Op,
    facts::Facts,
    record::{Phase, Record},
};

/// Whether the job goes back, and keeps more than the labels and the firewall.
pub(crate) fn preserves_fields(job: &Job) -> bool {
    job.goes_back() && (!job.params.preserve.is_empty() || job.guard.fields.is_some())
}

/// Whether the job goes back, with a VM that has a firewall or allowed addresses.
pub(crate) fn preserves_filters(job: &Job, record: &Record) -> bool {
    job.goes_back() && todays_state(record).is_some_and(|today| filters(&today, &today) != json!({}))
}

/// All that a rollback may configure, for the driver to read what that needs.
pub(crate) fn preserved_values(job: &Job, record: &Record) -> Option<Spec> {
    let may_configure = matches!(record.phase, Phase::Applying | Phase::Unwinding { .. });
    let today = (job.goes_back() && may_configure).then(|| todays_state(record))??;
    let today = if preserves_fields(job) { today } else { filters(&today, &today) };
    VmSpec::deserialize(today).ok().map(Spec::from)
}

/// Refuses a step that would have the guest run on without its filters, as a snapshot with memory does.
pub(super) fn check_filters_stay(before: &Facts, after: &Facts) -> Result<(), Failure> {
    let (held, left) = (filters(&before.state, &after.state), filters(&after.state, &before.state));
    if after.power == Some(Power::Running) && held != json!({}) && held != left {
        let why = "params.snapshot: the guest would run on as it was, without today's firewall or allowed addresses; take those off first";
        return Err(Failure::new(Code::UnsafeChange, why));
    }
    Ok(())
}

/// The VM's state before the job. An earlier run may have ended between its rollback and this.
fn todays_state(record: &Record) -> Option<Value> {
    let mut state = record.before.as_ref().map(|before| before.state.clone()).filter(Value::is_object)?;
    for change in record.past.iter().flat_map(|past| &past.changes).filter(|change| change.path != "power") {
        let Some(names) = names_along(&change.path) else { continue };
        if *names.iter().fold(&state, |group, name| &group[name]) == change.to {
            *names.iter().fold(&mut state, |group, name| &mut group[name]) = change.from.clone();
        }
    }
    prune(&mut state);
    Some(state)
}

/// The firewall in `state`, and the allowed addresses of those of its NICs that `other` has too.
fn filters(state: &Value, other: &Value) -> Value {
    let nics =
        state["nics"].as_object().into_iter().flatten().filter(|(name, _)| other["nics"][name].is_object());
    let nics = nics.map(|(name, nic)| (name.clone(), json!({"allowed_addresses": nic["allowed_addresses"]})));
    let nics = Some(Map::from_iter(nics)).filter(|nics| !nics.is_empty());
    let mut filters = json!({"firewall": state["firewall"], "nics": nics});
    prune(&mut filters);
    filters
}

/// A state has no nulls, and no device without fields.
fn prune(group: &mut Value) {
    if let Value::Object(fields) = group {
        fields.retain(|_, field| {
            let had_fields = field.as_object().is_some_and(|fields| !fields.is_empty());
            prune(field);
            !(field.is_null() || had_fields && field.as_object().is_some_and(Map::is_empty))
        });
    }
}

impl Decider<'_> {
    /// Labels say what is so today, such as that a customer has paid, so those of a snapshot do not come back.
    pub(super) fn keep_labels(&mut self) -> Flow {
        let Some(today) = todays_state(self.record) else { return Ok(()) };
        let patch =
            |label: Change| (label.path, label.to.as_str().map_or(Patch::Null, |it| it.to_owned().into()));
        let labels =
            changes(&self.vm()?.state.vm().labels, &today["labels"]).into_iter().map(patch).collect();
        let spec = VmSpec { labels, ..VmSpec::default() };
        if spec.labels.is_empty() { Ok(()) } else { self.converge(Op::Configure(&spec.into())) }
    }

    /// Apart from the labels, which are back by now even if this is refused. One spec has it all, since a NIC's
    /// fields and its filters are written together.
    pub(super) fn keep_fields(&mut self) -> Flow {
        let Some(today) = todays_state(self.record) else { return Ok(()) };
        let now = Facts::of(self.job, Some(self.vm()?)).state;
        let mut fields = json!({});
        if preserves_fields(self.job) && self.record.phase == Phase::Applying {
            fields = self.preserved_fields(&today, &now)?.into();
        }
        keep_filters(&mut fields, &today, &now);
        let spec = VmSpec::deserialize(fields).map_err(|why| Failure::invalid("params.preserve", why))?;
        if spec == VmSpec::default() { Ok(()) } else { self.converge(Op::Configure(&spec.into())) }
    }

    fn preserved_fields(&self, today: &Value, now: &Value) -> Result<Map<String, Value>, Failure> {
        let allowed =
            self.job.guard.fields.as_deref().map_or(now.clone(), |fields| allowed(fields, today, now));
        let asked = Selection::of(&self.job.params.preserve);
        let wanted = asked.overlay(&allowed, today);
        let mut fields = patch(&[], &wanted, now, true);
        for group in ["firmware", "tpm"] {
            if fields.remove(group).is_some() && asked.first_outside(&json!({group: null})).is_none() {
                let why = format_args!(
                    "params.preserve: the system that comes back was installed with another `{group}`"
                );
                return Err(Failure::new(Code::UnsafeChange, why));
            }
        }
        fields.retain(|group, _| !matches!(group.as_str(), "image" | "labels" | "firewall"));
        fit_boot_order(&mut fields, &wanted, now);
        fields.insert("disks".into(), disks(&wanted["disks"], &now["disks"]).into());
        Ok(fields)
    }
}

/// A port that has been closed since does not come back, nor an address that is another customer's by now. Today's
/// filters are given whole, since a state need not show an old rule that stands beside its successor.
fn keep_filters(fields: &mut Value, today: &Value, now: &Value) {
    let Some(nics) = now["nics"].as_object() else { return };
    let addresses = |state: &Value, nic: &str| state["nics"][nic]["allowed_addresses"].clone();
    let has_addresses =
        today["nics"].as_object().into_iter().flat_map(Map::keys).any(|nic| !addresses(today, nic).is_null());
    for name in nics.keys() {
        let (wanted, held) = (addresses(today, name), addresses(now, name));
        if fields["nics"].get(name) == Some(&Value::Null) {
            continue;
        } else if today["nics"][name].is_null() && (has_addresses || !held.is_null()) {
            fields["nics"][name]["connected"] = false.into();
        } else if today["nics"][name].is_object() && !(wanted.is_null() && held.is_null()) {
            fields["nics"][name]["allowed_addresses"] = wanted;
        }
    }
    let (mut wanted, held) = (today["firewall"].clone(), &now["firewall"]);
    if wanted.is_object() {
        for policy in ["inbound", "outbound"] {
            wanted[policy] = wanted[policy].take();
        }
        for rule in held["rules"].as_object().into_iter().flat_map(Map::keys) {
            wanted["rules"][rule] = wanted["rules"][rule].take();
        }
    }
    if !(wanted.is_null() && held.is_null()) {
        fields["firewall"] = wanted;
    }
}

/// Today's state, with these fields as they are now. To set a part of a device is not to have one that has gone.
fn allowed(fields: &[FieldPath], today: &Value, now: &Value) -> Value {
    let fields = Selection::of(fields);
    let mut state = fields.overlay(today, now);
    for group in ["nics", "disks"] {
        let may_add = |name: &str| fields.first_outside(&json!({group: {name: null}})).is_none();
        if let Some(Value::Object(devices)) = state.get_mut(group) {
            devices.retain(|name, _| !today[group][name].is_null() || may_add(name));
        }
    }
    state
}

/// A disk grows again and gets its limits back, and one that has come back is detached again. One that the rollback detached stays so, since
/// a spec could only give the VM an empty one in its place.
fn disks(wanted: &Value, now: &Value) -> Map<String, Value> {
    let size = |disk: &Value| Size::deserialize(&disk["size"]).ok();
    let change = |(slot, disk): (&String, &Value)| match &wanted[slot] {
        Value::Null => Some((slot.clone(), Value::Null)),
        wanted => {
            let has_shrunk = size(wanted).zip(size(disk)).is_some_and(|(wanted, held)| wanted > held);
            let limits = ["iops", "bandwidth"].into_iter().filter(|field| wanted[field] != disk[field]);
            let fields = limits
                .chain(has_shrunk.then_some("size"))
                .map(|field| (field.to_owned(), wanted[field].clone()));
            Some((slot.clone(), Map::from_iter(fields)))
                .filter(|(_, fields)| !fields.is_empty())
                .map(|(slot, fields)| (slot, fields.into()))
        }
    };
    now.as_object().into_iter().flatten().filter_map(change).collect()
}
