//! The spec that takes a job's changes back, and what no spec can. Nothing here does I/O.

use serde_json::{Value, json};
use vmjobs_schemas::{
    Change, Job, Params, Sensitive, Spec,
    spec::paths::{at, is_valid, names_along, put},
};

/// The groups that a spec gives whole, where it merges every other. `*` is any name.
const REPLACED_WHOLE: &[&[&str]] = &[
    &["dynamix", "custom_fields"],
    &["gce", "service_account"],
    &["gce", "reservation_affinity"],
    &["firewall", "rules", "*"],
];

/// The length of the path of the group that is given whole, and that `names` is or lies in.
pub(crate) fn whole_group(names: &[&str]) -> Option<usize> {
    let holds = |group: &&&[&str]| {
        group.len() <= names.len() && group.iter().zip(names).all(|(part, name)| *part == "*" || part == name)
    };
    REPLACED_WHOLE.iter().find(holds).map(|group| group.len())
}

/// The boot order of `old`, without the devices that `now` has lost and `spec` does not bring back. `None` if there is
/// nothing to ask for.
pub(crate) fn old_boot_order(old: &Value, now: &Value, spec: &Value) -> Option<Value> {
    let is_gone = |name: &str| {
        ["disks", "nics", "cdroms"].iter().any(|group| {
            old[group][name].is_object() && now[group][name].is_null() && spec[group][name].is_null()
        })
    };
    let order = old["boot_order"].as_array()?.iter().filter(|device| !device.as_str().is_some_and(is_gone));
    Some(order.cloned().collect::<Value>()).filter(|order| *order != now["boot_order"] && *order != json!([]))
}

/// The way back from some changes.
#[derive(Debug, PartialEq)]
pub(crate) struct Inverse {
    /// Sets each field to what it was, and names no other.
    pub spec: Value,
    /// The same fields as the changes left them.
    pub left: Value,
    /// Each change that stays, and why.
    pub lasting: Vec<String>,
    /// Whether the changes are those of making the VM.
    pub is_from_nothing: bool,
}

impl Inverse {
    /// `state` is the VM or pool after `changes`. The fields that `were_unset` go back to that, not to a value.
    pub fn of(changes: &[Change], were_unset: &[String], state: &Value, is_pool: bool) -> Self {
        let changes: Vec<_> =
            changes.iter().filter_map(|change| Some((names_along(&change.path)?, change))).collect();
        let mut old = state.clone();
        for (names, change) in &changes {
            let was_set = !were_unset.contains(&change.path);
            put(&mut old, names, if was_set { change.from.clone() } else { Value::Null });
        }
        drop_unset(&mut old);

        let is_from_nothing =
            old == json!({}) || changes.iter().any(|(_, it)| it.path == "power" && it.from.is_null());
        let mut inverse = Self { spec: json!({}), left: json!({}), lasting: Vec::new(), is_from_nothing };
        let mut restored = Vec::<&[&str]>::new();
        for (names, change) in &changes {
            let device = names
                .iter()
                .take(2)
                .position(|name| ["nics", "disks"].contains(name) && names[0] != "labels");
            let device = device.filter(|_| !is_pool).and_then(|place| names.get(place..place + 2));
            let stays = |why: &str| Some(format!("{}: {why}", device.unwrap_or(names).join(".")));
            let (was_there, is_there) = (
                device.is_none_or(|it| !at(&old, it).is_null()),
                device.is_none_or(|it| !at(state, it).is_null()),
            );
            let is_hidden =
                |value: &Value| value.as_str().is_some_and(|text| text.contains(Sensitive::HIDDEN));
            let (field, lasting) = match (&names[..], device) {
                (_, Some(["disks", _])) if !is_there => {
                    (None, stays("a disk that was detached is not attached again"))
                }
                // It would lack the filters and addresses that no state shows.
                _ if !is_there => (None, stays("a NIC that was removed is not added again")),
                (_, Some(["disks", _])) if !was_there => {
                    (device, stays("a new disk is detached, and not destroyed"))
                }
                _ if !was_there => (device, None),
                (["disks", _, "size"], _) => (None, stays("a disk cannot shrink")),
                (["disks", _, "storage" | "image"] | ["image"], _) => {
                    (None, stays("a disk that was moved or replaced stays so"))
                }
                // These only mirror the Shielded VM options, which go back themselves.
                (["tpm" | "firmware"], _) if state["gce"].is_object() => (None, None),
                (["tpm" | "firmware"], _) if state["disks"].is_object() => {
                    (None, stays("the installed system may rely on it by now"))
                }
                // It comes last, when it is known which devices there will be.
                (["boot_order"], _) if !change.from.is_null() => (None, None),
                _ if is_hidden(&change.from) || is_hidden(&change.to) => {
                    (None, stays("a secret's old value is not known"))
                }
                _ => match settable(names, &old, is_pool) {
                    None => (None, stays("a spec cannot ask for its old value")),
                    field => (field, None),
                },
            };
            inverse.lasting.extend(lasting.filter(|lasting| !inverse.lasting.contains(lasting)));
            if let Some(field) = field.filter(|field| !restored.iter().any(|group| field.starts_with(group)))
            {
                put(&mut inverse.spec, field, at(&old, field).clone());
                put(&mut inverse.left, field, at(state, field).clone());
                restored.push(field);
            }
        }
        if let Some(order) = old_boot_order(&old, state, &inverse.spec) {
            (inverse.spec["boot_order"], inverse.left["boot_order"]) = (order, state["boot_order"].clone());
        }
        drop_unset(&mut inverse.left);
        inverse
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.spec == json!({})
    }
}

/// The params by which an `update` stops a VM as `job` was allowed to. A guest that `is_broken` may not hear the
/// request to shut down.
pub(crate) fn params_for_the_way_back(job: &Job, is_broken: bool) -> Params {
    let Params { timeout, force, force_resize, discard_local_ssd, .. } = job.params;
    Params {
        timeout,
        force: force || is_broken && job.vm.is_some(),
        force_resize,
        discard_local_ssd,
        ..Params::default()
    }
}

/// The fields of `spec` that somebody has changed since they were `expected`, to anything else than `spec` asks for.
pub(crate) fn changed_since(spec: &Spec, expected: &Spec, state: &Spec) -> Vec<Vec<String>> {
    fn walk<'a>(
        names: Vec<&'a str>,
        [spec, expected, state]: [&'a Value; 3],
        found: &mut Vec<Vec<String>>,
        is_pool: bool,
    ) {
        let is_piecemeal = |field: &str| is_valid(&[&names[..], &[field]].concat(), &spec[field], is_pool);
        match spec
            .as_object()
            .filter(|fields| whole_group(&names).is_none() && fields.keys().all(|it| is_piecemeal(it)))
        {
            Some(fields) => fields.keys().for_each(|field| {
                walk(
                    [&names[..], &[field]].concat(),
                    [spec, expected, state].map(|it| &it[field]),
                    found,
                    is_pool,
                );
            }),
            None if state != expected && state != spec => {
                found.push(names.into_iter().map(String::from).collect())
            }
            None => {}
        }
    }
    let (mut found, is_pool) = (Vec::new(), matches!(spec, Spec::Pool(_)));
    let values = [spec, expected, state].map(Spec::to_value);
    walk(Vec::new(), values.each_ref(), &mut found, is_pool);
    found
}

/// The field itself, or the smallest group around it that a spec can give its old value.
fn settable<'a, 'n>(names: &'a [&'n str], old: &Value, is_pool: bool) -> Option<&'a [&'n str]> {
    let whole = whole_group(names);
    let mut groups = (1..=whole.unwrap_or(names.len())).rev().map(|depth| &names[..depth]);
    // A group that is merged does not unset a field by leaving it out.
    let restores = |group: &[&str]| whole.is_some() || !at(old, names).is_null() || at(old, group).is_null();
    groups.find(|group| restores(group) && is_valid(group, at(old, group), is_pool))
}

fn drop_unset(state: &mut Value) {
    if let Some(fields) = state.as_object_mut() {
        fields.retain(|_, value| {
            let had_fields = value.as_object().is_some_and(|fields| !fields.is_empty());
            drop_unset(value);
            !(value.is_null() || had_fields && *value == json!({}))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::{change, differences};

    fn spec(value: &Value) -> Spec {
        Spec::read(value, false).unwrap()
    }

    #[test]
    fn it_names_only_the_fields_that_changed_and_says_what_stays() {
        let old = json!({
            "memory": "2GiB", "labels": {"disks": "a"}, "nics": {"net0": {"network": "a"}, "net2": {"network": "c"}},
            "disks": {"scsi0": {"size": "8GiB"}, "scsi1": {"size": "1GiB"}},
        });
        let now = json!({
            "memory": "4GiB", "cpu": {"cores": 2}, "labels": {"a.b": "c"}, "gce": {"nics": {"net1": {"subnetwork": "s"}}},
            "nics": {"net0": {"network": "a", "vlan": 7}, "net1": {"network": "b", "model": "virtio"}},
            "disks": {"scsi0": {"size": "9GiB"}, "scsi2": {"size": "1GiB"}},
        });
        let mut changes = differences(&old, &now);
        changes.extend([change("cloud_init.password", (), Sensitive::HIDDEN), change("node", "a", "b")]);
        let inverse = Inverse::of(&changes, &[], &now, false);
        let expected = json!({
            "memory": "2GiB", "cpu": {"cores": null}, "labels": {"a.b": null, "disks": "a"}, "disks": {"scsi2": null},
            "nics": {"net0": {"vlan": null}, "net1": null},
        });
        assert_eq!(inverse.spec, expected);
        let stays: Vec<_> = inverse.lasting.iter().filter_map(|lasting| lasting.split(':').next()).collect();
        assert_eq!(stays, ["disks.scsi0", "disks.scsi1", "disks.scsi2", "nics.net2", "cloud_init.password"]);
        assert!(changed_since(&spec(&inverse.spec), &spec(&inverse.left), &spec(&now)).is_empty());
        assert!(changed_since(&spec(&inverse.spec), &spec(&inverse.left), &spec(&old)).is_empty());
    }

    #[test]
    fn a_group_that_a_spec_gives_whole_goes_back_whole_or_is_left_whole() {
        let account = |email, scope| json!({"gce": {"service_account": {"email": email, "scopes": [scope]}}});
        let (old, now) = (account("a", "old"), account("a", "new"));
        let inverse = Inverse::of(&differences(&old, &now), &[], &now, false);
        assert_eq!((&inverse.spec, &inverse.left), (&old, &now));
        let later = account("b", "new");
        assert_eq!(changed_since(&spec(&old), &spec(&now), &spec(&later)), [["gce", "service_account"]]);
    }

    #[test]
    fn a_device_that_has_been_changed_since_is_not_removed() {
        let (removal, left) =
            (json!({"nics": {"net1": null}, "memory": "1GiB"}), json!({"nics": {"net1": {"network": "b"}}}));
        let later = json!({"nics": {"net1": {"network": "b", "vlan": 7}}});
        assert_eq!(changed_since(&spec(&removal), &spec(&left), &spec(&later)), [["nics", "net1"]]);
    }
}
