//! What keeps today's value through a rollback. It is configured again afterwards, so no driver needs code for it.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use vmjobs_schemas::{
    Action, Change, Failure, FieldPath, Job, Patch, Size, Spec, VmSpec,
    spec::paths::{Selection, names_along},
};

use super::{Decider, Flow, revert::patch};
use crate::{
    changes::changes,
    driver::Op,
    facts::Facts,
    record::{Phase, Record},
};

/// Whether the job is a rollback that keeps more than the labels.
pub(crate) fn preserves_fields(job: &Job) -> bool {
    job.action == Action::Rollback && (!job.params.preserve.is_empty() || job.guard.fields.is_some())
}

/// All that a rollback may configure, for the driver to read what that needs.
pub(crate) fn preserved_values(job: &Job, record: &Record) -> Option<Spec> {
    let today =
        (preserves_fields(job) && record.phase == Phase::Applying).then(|| todays_state(record))??;
    VmSpec::deserialize(today).ok().map(Spec::from)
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

    /// Apart from the labels, which are back by now even if this is refused.
    pub(super) fn keep_fields(&mut self) -> Flow {
        let Some(today) = todays_state(self.record).filter(|_| preserves_fields(self.job)) else {
            return Ok(());
        };
        let now = Facts::of(self.job, Some(self.vm()?)).state;
        let allowed =
            self.job.guard.fields.as_deref().map_or(now.clone(), |fields| allowed(fields, &today, &now));
        let wanted = Selection::of(&self.job.params.preserve).overlay(&allowed, &today);

        let mut fields = patch(&[], &wanted, &now, true);
        fields.retain(|group, _| !matches!(group.as_str(), "image" | "labels"));
        fields.insert("disks".into(), disks(&wanted["disks"], &now["disks"]).into());
        let spec = VmSpec::deserialize(Value::Object(fields))
            .map_err(|why| Failure::invalid("params.preserve", why))?;
        if spec == VmSpec::default() { Ok(()) } else { self.converge(Op::Configure(&spec.into())) }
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

/// A disk grows again, and one that has come back is detached again. One that the rollback detached stays so, since
/// a spec could only give the VM an empty one in its place.
fn disks(wanted: &Value, now: &Value) -> Map<String, Value> {
    let size = |disk: &Value| Size::deserialize(&disk["size"]).ok();
    let change = |(slot, disk): (&String, &Value)| match &wanted[slot] {
        Value::Null => Some((slot.clone(), Value::Null)),
        wanted => (size(wanted)?.bytes() > size(disk)?.bytes())
            .then(|| (slot.clone(), json!({"size": wanted["size"]}))),
    };
    now.as_object().into_iter().flatten().filter_map(change).collect()
}
