//! The jobs of a file, made once for each VM that a selector found: for `submit --each`, and for schedules.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use uuid::Uuid;
use vmjobs_schemas::{BatchId, Job, Key, Selector};

use crate::job_files;

/// The key of a file's first job where it has none. It adds nothing to the keys that are derived.
const FIRST: &str = "1";

/// Jobs that lack only their VM.
#[derive(Clone, Debug)]
pub struct Templates(Vec<Job>);

/// What a file's jobs are for.
pub struct Fleet<'a> {
    /// Which VMs.
    pub selector: &'a Selector,
    /// Whether those are pools.
    pub are_pools: bool,
    /// In place of the file's `batch.id`.
    pub batch: Option<&'a BatchId>,
    /// A dry run needs no batch.
    pub dry_run: bool,
}

impl Templates {
    /// Completes each job as for some VM, so that it is checked like any other.
    pub fn read(files: &[PathBuf], fleet: &Fleet<'_>) -> Result<Self, Vec<String>> {
        let (mut problems, mut number, mut first_batch) = (Vec::new(), 0, None);
        let target = &fleet.selector.target;
        let read = job_files::read_with(files, |job| {
            number += 1;
            let mut refuse = |problem: &str| problems.push(format!("job {number}: {problem}"));
            if [job.remove("vm"), job.remove("pool")].iter().any(Option::is_some) {
                refuse("leave `vm` and `pool` out, since the selector supplies them");
            }
            if job.insert("target".into(), json!(target)).is_some_and(|given| given != **target) {
                refuse("`target` is not the selector's");
            }
            job.insert(if fleet.are_pools { "pool" } else { "vm" }.into(), "any/one".into());
            job.entry("key").or_insert(number.to_string().into());

            let is_dry_run = fleet.dry_run || job.get("dry_run") == Some(&Value::Bool(true));
            let batch =
                job.entry("batch").or_insert_with(|| first_batch.clone().unwrap_or(Map::new().into()));
            if let Some(settings) = batch.as_object_mut() {
                settings.extend(fleet.batch.map(|id| ("id".into(), json!(id))));
                if !settings.contains_key("id") && !is_dry_run {
                    refuse("name the batch, with `batch.id` or --batch: the jobs' keys are made from it");
                }
                settings.entry("id").or_insert("unnamed".into());
            }
            if first_batch.get_or_insert_with(|| batch.clone()) != batch {
                refuse("`batch` differs from the first job's; give it there alone");
            }
        });
        let mut templates = match read {
            Ok(templates) if problems.is_empty() => templates,
            read => return Err([problems, read.err().unwrap_or_default()].concat()),
        };
        let guard = fleet.selector.guard(&templates);
        for template in &mut templates {
            template.guard.labels.extend(guard.labels.clone());
            template.guard.not_labels.extend(guard.not_labels.clone());
        }
        Ok(Self(templates))
    }

    /// The same jobs in another batch, and so with other keys.
    #[must_use]
    pub fn in_batch(mut self, id: &BatchId) -> Self {
        self.0.iter_mut().filter_map(|job| job.batch.as_mut()).for_each(|batch| batch.id = id.clone());
        self
    }

    /// The jobs as they were read.
    pub fn jobs(&self) -> &[Job] {
        &self.0
    }

    /// One VM's jobs, in the file's order. Their keys have `in_keys` for it.
    pub fn for_vm(&self, vm: &str, in_keys: &str) -> Result<Vec<Job>, String> {
        self.0.iter().map(|template| for_vm(template, &self.0, vm, in_keys)).collect()
    }
}

fn for_vm(template: &Job, templates: &[Job], vm: &str, in_keys: &str) -> Result<Job, String> {
    let mut job = template.clone();
    let name = vm.parse().map_err(|problem| format!("the name `{vm}` {problem}"))?;
    *(if job.pool.is_some() { &mut job.pool } else { &mut job.vm }) = Some(name);
    job.key = key(template, in_keys);
    for earlier in &mut job.after {
        if let Some(sibling) = templates.iter().find(|sibling| sibling.key == *earlier) {
            *earlier = key(sibling, in_keys);
        }
    }
    Ok(job)
}

/// `batch:target:vm`, then the file's own key if it gives one. Running a batch again is safe only as long
/// as this never changes.
fn key(template: &Job, vm: &str) -> Key {
    let batch = template.batch.as_ref().map_or("", |batch| batch.id.as_str());
    derived_key(batch, &template.target, vm, &template.key)
}

/// The key of a batch's job for one VM. `step` tells it from the VM's others.
pub fn derived_key(batch: &str, target: &str, vm: &str, step: &str) -> Key {
    let mut parts = vec![batch, target, vm];
    parts.extend(Some(step).filter(|step| *step != FIRST));
    let spelled_out = parts.join(":");
    let hashed = |_too_long| Uuid::new_v5(&Uuid::NAMESPACE_OID, spelled_out.as_bytes()).to_string().parse();
    spelled_out.parse().or_else(hashed).expect("a UUID is a valid key")
}
