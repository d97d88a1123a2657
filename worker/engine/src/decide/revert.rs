//! Putting back the values that a VM ran with, when it does not start with the new ones.
//!
//! The way back is an ordinary `Configure`, so no driver needs code for it. What cannot be taken back stays: a disk
//! that has grown, been detached or been replaced, and a secret, whose old value nobody knows. So does the removal
//! of a NIC, which would otherwise come back without the filters and addresses that no state shows.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use vmjobs_schemas::{Action, Patch, Power, Spec, VmSpec};

use super::{Break, Decider, Flow};
use crate::{
    driver::{Op, OpKind, PowerOp},
    facts::Facts,
    inverse::{old_boot_order, whole_group},
    record::{Phase, Record},
};

impl Decider<'_> {
    pub(super) fn revert(&mut self) -> Flow {
        let Phase::Reverting { cause, .. } = self.record.phase.clone() else { return Ok(()) };
        let power = self.power()?;
        if self.record.owes_start() && !matches!(power, Power::Running | Power::Paused) {
            let now = Facts::of(self.job, self.seen.view.as_ref()).state;
            let detaches = !self.job.goes_back() && self.job.action != Action::Rebuild;
            let mut spec = ran_with(self.record).map(|old| way_back(old, &now, detaches)).unwrap_or_default();
            self.leave_out_what_is_refused(&mut spec);
            if spec != VmSpec::default() {
                // The platform may still be trying to start it.
                if power == Power::Unknown {
                    self.attempt(Op::Power(PowerOp::PowerOff))?;
                }
                self.converge(Op::Configure(&spec.into()))?;
            }
            if !self.record.has_done(|op| op == OpKind::Revert) {
                return Err(Break::CannotStart(cause));
            }
        }
        self.start_again()
    }

    /// It matters more that the VM runs than that every field is as it was, and `changes` tells what is not.
    fn leave_out_what_is_refused(&self, spec: &mut VmSpec) {
        let groups: [fn(&mut VmSpec); 5] = [
            |spec| spec.cdroms.clear(),
            |spec| spec.boot_order = None,
            |spec| spec.disks.clear(),
            |spec| spec.cloud_init = Patch::Absent,
            |spec| spec.nics.clear(),
        ];
        for leave_out in groups {
            if self.translate(Op::Configure(&spec.clone().into())).is_ok() {
                return;
            }
            leave_out(spec);
        }
    }
}

/// All that a revert may configure, for the driver to read what that needs.
pub(crate) fn old_values(record: &Record) -> Option<Spec> {
    let old = ran_with(record).filter(|_| matches!(record.phase, Phase::Reverting { .. }))?;
    VmSpec::deserialize(old).ok().map(Spec::from)
}

fn ran_with(record: &Record) -> Option<&Value> {
    let before = record.before.as_ref()?;
    Some(before.in_force.as_ref().unwrap_or(&before.state)).filter(|state| state.is_object())
}

/// The spec that takes a VM from `now` to `old`. If it `detaches`, that includes disks added since.
fn way_back(old: &Value, now: &Value, detaches: bool) -> VmSpec {
    let mut fields = patch(&[], old, now, false);
    // The firewall keeps no VM from starting, and one that is more open is no way back.
    fields.retain(|group, _| !matches!(group.as_str(), "image" | "firewall"));
    fit_boot_order(&mut fields, old, now);
    let added =
        now["disks"].as_object().into_iter().flat_map(Map::keys).filter(|slot| old["disks"][slot].is_null());
    fields
        .insert("disks".into(), added.filter(|_| detaches).map(|slot| (slot.clone(), Value::Null)).collect());
    fields.retain(|group, value| VmSpec::deserialize(json!({group: value})).is_ok());
    VmSpec::deserialize(Value::Object(fields)).unwrap_or_default()
}

pub(super) fn fit_boot_order(fields: &mut Map<String, Value>, old: &Value, now: &Value) {
    fields.remove("boot_order");
    let order = old_boot_order(old, now, &json!(fields));
    fields.extend(order.map(|order| ("boot_order".into(), order)));
}

/// A merge patch for the group at `path`, without disks and without the nulls that a spec cannot hold.
pub(super) fn patch(path: &[&str], old: &Value, now: &Value, adds_nics: bool) -> Map<String, Value> {
    let names = [old, now].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let differing = names.filter(|name| old[name] != now[name] && (*name != "disks" || path == ["labels"]));
    let field = |name: &String| {
        let (path, old, now) = ([path, &[name.as_str()]].concat(), &old[name], &now[name]);
        let value = match (old, now) {
            (Value::Object(_), Value::Null)
                if !adds_nics && matches!(path[..], [.., "nics"] | [.., "nics", _]) =>
            {
                return None;
            }
            // A null group would take with it the user data and the password, which no state shows.
            (Value::Null, _) if takes_null(&path) && path != ["cloud_init"] => Value::Null,
            (Value::Null | Value::Object(_), Value::Object(_)) if whole_group(&path).is_none() => {
                Some(patch(&path, old, now, adds_nics)).filter(|fields| !fields.is_empty())?.into()
            }
            (Value::Null, _) => return None,
            _ => old.clone(),
        };
        Some((name.clone(), value))
    };
    differing.filter_map(field).collect()
}

fn takes_null(path: &[&str]) -> bool {
    let written = path.iter().rev().fold(Value::Null, |inner, name| json!({*name: inner}));
    VmSpec::deserialize(&written).is_ok_and(|spec| json!(spec) == written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_back_restores_and_removes_but_never_makes_a_device_or_shrinks_a_disk() {
        let old = json!({
            "memory": "2GiB", "nics": {"net0": {"network": "a", "mac": "52:54:00:00:00:01"}},
            "disks": {"scsi0": {"size": "8GiB"}, "scsi1": {"size": "1GiB"}},
        });
        let now = json!({
            "memory": "4TiB", "cpu": {"cores": 96}, "labels": {"a.b": "c"}, "nics": {"net1": {"network": "b"}},
            "disks": {"scsi0": {"size": "9GiB"}, "scsi2": {"size": "1GiB"}},
        });
        let expected = json!({
            "memory": "2GiB", "cpu": null, "labels": {"a.b": null}, "disks": {"scsi2": null},
            "nics": {"net1": null},
        });
        assert_eq!(json!(way_back(&old, &now, true)), expected);
        assert!(way_back(&old, &now, false).disks.is_empty());
    }

    #[test]
    fn the_way_back_keeps_what_no_state_shows_of_cloud_init() {
        let now = json!({"cloud_init": {"user": "debian"}});
        assert_eq!(json!(way_back(&json!({}), &now, false)), json!({"cloud_init": {"user": null}}));
    }

    #[test]
    fn the_way_back_gives_a_group_with_a_required_field_whole() {
        let account =
            |scope| json!({"gce": {"service_account": {"email": "a@example.com", "scopes": [scope]}}});
        assert_eq!(json!(way_back(&account("old"), &account("new"), true)), account("old"));
    }

    #[test]
    fn the_way_back_leaves_the_image_and_gives_a_map_that_is_replaced_whole() {
        let old = json!({"image": "1", "dynamix": {"custom_fields": {"kept": 1}}});
        let now = json!({"image": "2", "dynamix": {"custom_fields": {"kept": 1, "added": 2}}});
        assert_eq!(json!(way_back(&old, &now, false)), json!({"dynamix": old["dynamix"]}));
    }
}
