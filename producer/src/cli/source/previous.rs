//! `--previous`: a spec says nothing about a field that it lacks, so only an earlier file can tell that one was removed.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use vmjobs::{Job, render::printable};
use vmjobs_schemas::{
    Spec,
    spec::paths::{is_valid, put},
};

use crate::output;

/// Gives each VM's last job a `null` for each field that its earlier files had, and its present ones lack.
pub fn plan_removals(jobs: &mut [Job], previous: &[Job]) -> Result<(), String> {
    let (now, before) = (specs(jobs), specs(previous));
    // A VM that has been renamed is still the same.
    let by_uid: HashMap<_, _> =
        now.iter().filter_map(|(vm, it)| Some(((&vm.0, it.uid.as_ref()?), it))).collect();
    for (vm, old) in &before {
        let note = |text: &str| output::note(printable(&format!("{}/{}: {text}", vm.0, vm.1)));
        let is_same = |new: &&Described| old.uid.is_none() || new.uid.is_none() || old.uid == new.uid;
        let same = old.uid.as_ref().and_then(|uid| by_uid.get(&(&vm.0, uid)).copied());
        let Some(new) = same.or(now.get(vm).filter(is_same)) else {
            note("it is no longer in the files; the VM is left as it is");
            continue;
        };
        let job = &mut jobs[new.last];
        let (mut spec, is_pool) = (job.spec_or_empty().to_value(), job.pool.is_some());
        let removed = removed(Vec::new(), &old.spec, &new.spec, is_pool);
        for (names, can_go) in &removed {
            let goes_with_device =
                names.len() > 2 && removed.iter().any(|(other, can_go)| *can_go && other[..] == names[1..3]);
            if *can_go {
                job.guard.keeps_boot_disk |= names[0] == "disks";
                put(&mut spec, names, Value::Null);
            } else if !goes_with_device {
                note(&format!("{} has no default to go back to, and stays as it is", names.join(".")));
            }
        }
        if removed.iter().any(|(_, can_go)| *can_go) {
            let refuse = |problem| format!("{}/{}: with what has been removed: {problem}", vm.0, vm.1);
            job.spec = Some(Spec::read(&spec, is_pool).map_err(refuse)?);
            job.validate().map_err(refuse)?;
        }
    }
    Ok(())
}

/// All that some jobs say of one VM.
#[derive(Default)]
struct Described {
    spec: Value,
    uid: Option<String>,
    /// The place of the last of those jobs.
    last: usize,
}

fn specs(jobs: &[Job]) -> BTreeMap<(String, String), Described> {
    let mut by_vm = BTreeMap::<_, Described>::new();
    for (place, job) in jobs.iter().enumerate().filter(|(_, job)| job.describes_its_vm()) {
        let described = by_vm.entry((job.target.to_string(), job.subject().to_owned())).or_default();
        merge(&mut described.spec, job.spec_or_empty().to_value());
        (described.uid, described.last) = (job.expect.uid.clone().or(described.uid.take()), place);
    }
    by_vm
}

fn merge(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            later
                .into_iter()
                .for_each(|(name, value)| merge(earlier.entry(name).or_insert(Value::Null), value));
        }
        (earlier, later) => *earlier = later,
    }
}

/// The fields of `old` that `new` lacks, and whether `null` takes each away. A group that has gone is removed field by
/// field, so that what no file ever had stays. One that cannot be, such as a disk, goes whole.
fn removed<'a>(names: Vec<&'a str>, old: &'a Value, new: &Value, is_pool: bool) -> Vec<(Vec<&'a str>, bool)> {
    let mut found = Vec::new();
    for (name, value) in old.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let names = [&names[..], &[name.as_str()]].concat();
        let is_free_form = matches!(names[..], ["dynamix", "custom_fields"] | ["gce", "partner_metadata", _]);
        let inner = |new| if is_free_form { Vec::new() } else { removed(names.clone(), value, new, is_pool) };
        match new.get(name) {
            Some(Value::Null) => {}
            Some(new) => found.extend(inner(new)),
            None => {
                let fields = inner(&Value::Null);
                let can_go = is_valid(&names, &Value::Null, is_pool) && names != ["disks", "boot"];
                if fields.is_empty() || can_go && fields.iter().any(|(_, can_go)| !can_go) {
                    found.push((names, can_go));
                } else {
                    found.extend(fields);
                }
            }
        }
    }
    found
}
