//! `--each`: the jobs of a file, made once for each VM that a selector found.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use uuid::Uuid;
use vmjobs::Job;
use vmjobs_plumbing::job_files;
use vmjobs_schemas::{Key, api::VmView};

use super::Options;
use crate::selector::{Selector, subject};

/// The key of a file's first job where it has none. It adds nothing to the keys that are derived.
const FIRST: &str = "1";

/// Every job of the first VM, then every job of the next.
pub fn jobs(selector: &Selector, found: &[VmView], options: &Options) -> Result<Vec<Job>, Vec<String>> {
    let Some(example) = found.first() else {
        return Err(vec![format!("the selector `{}` matches no VM", selector.text)]);
    };
    let mut templates = read(selector, example, options)?;
    let labels = allowed_labels(selector, &templates);
    templates.iter_mut().for_each(|template| template.guard.labels.extend(labels.clone()));
    let pairs = found.iter().flat_map(|vm| templates.iter().map(move |template| (vm, template)));
    pairs
        .map(|(vm, template)| for_vm(template, &templates, subject(vm)))
        .collect::<Result<_, _>>()
        .map_err(|problem| vec![problem])
}

/// What the selector's labels may be when a job runs: as selected, or as one of the file's own jobs leaves them.
fn allowed_labels(selector: &Selector, templates: &[Job]) -> BTreeMap<String, Vec<Option<String>>> {
    let specs: Vec<_> = templates.iter().map(|job| job.spec_or_empty().to_value()).collect();
    let mut allowed = BTreeMap::new();
    for (name, selected) in selector.labels() {
        // On a pool, `labels: null` removes them all.
        let set = specs.iter().filter_map(|spec| spec.get("labels")).filter_map(|labels| match labels {
            Value::Null => Some(None),
            labels => labels.get(name).map(|value| value.as_str().map(String::from)),
        });
        let mut set: Vec<_> = set.collect();
        if let Some(value) = selected {
            set.insert(0, Some(value.into()));
            allowed.insert(name.into(), set);
        } else if !set.contains(&None) {
            allowed.entry(name.into()).or_default();
        }
    }
    allowed
}

/// Completes each job as for `example`, so that it is checked like any other.
fn read(selector: &Selector, example: &VmView, options: &Options) -> Result<Vec<Job>, Vec<String>> {
    let (mut problems, mut number, mut first_batch) = (Vec::new(), 0, None);
    let read = job_files::read_with(&options.files, |job| {
        number += 1;
        let mut refuse = |problem: &str| problems.push(format!("job {number}: {problem}"));
        if [job.remove("vm"), job.remove("pool")].iter().any(Option::is_some) {
            refuse("leave `vm` and `pool` out, since --each supplies them");
        }
        if job.insert("target".into(), json!(selector.target)).is_some_and(|given| given != *selector.target)
        {
            refuse("`target` is not the selector's");
        }
        job.insert(if example.pool.is_some() { "pool" } else { "vm" }.into(), subject(example).into());
        job.entry("key").or_insert(number.to_string().into());

        let is_dry_run = options.dry_run || job.get("dry_run") == Some(&Value::Bool(true));
        let batch = job.entry("batch").or_insert_with(|| first_batch.clone().unwrap_or(Map::new().into()));
        if let Some(settings) = batch.as_object_mut() {
            settings.extend(options.batch.iter().map(|id| ("id".into(), json!(id))));
            if !settings.contains_key("id") && !is_dry_run {
                refuse("name the batch, with `batch.id` or --batch: the jobs' keys are made from it");
            }
            settings.entry("id").or_insert("unnamed".into());
        }
        if first_batch.get_or_insert_with(|| batch.clone()) != batch {
            refuse("`batch` differs from the first job's; give it there alone");
        }
    });
    match read {
        Ok(templates) if problems.is_empty() => Ok(templates),
        read => Err([problems, read.err().unwrap_or_default()].concat()),
    }
}

fn for_vm(template: &Job, templates: &[Job], vm: &str) -> Result<Job, String> {
    let mut job = template.clone();
    let name = vm.parse().map_err(|problem| format!("the name `{vm}` {problem}"))?;
    *(if job.pool.is_some() { &mut job.pool } else { &mut job.vm }) = Some(name);
    job.key = key(template, vm);
    for earlier in &mut job.after {
        if let Some(sibling) = templates.iter().find(|sibling| sibling.key == *earlier) {
            *earlier = key(sibling, vm);
        }
    }
    Ok(job)
}

/// `batch:target:vm`, then the file's own key if it gives one. Running a batch again is safe only as long
/// as this never changes.
fn key(template: &Job, vm: &str) -> Key {
    let batch = template.batch.as_ref().map_or("", |batch| batch.id.as_str());
    let mut parts = vec![batch, template.target.as_str(), vm];
    parts.extend(Some(template.key.as_str()).filter(|step| *step != FIRST));
    let spelled_out = parts.join(":");
    let hashed = |_too_long| Uuid::new_v5(&Uuid::NAMESPACE_OID, spelled_out.as_bytes()).to_string().parse();
    spelled_out.parse().or_else(hashed).expect("a UUID is a valid key")
}
