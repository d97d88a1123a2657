//! `--rows`: the files' jobs, once for each row of a spreadsheet.

use std::{collections::HashMap, path::PathBuf};

use serde_json::{Map, Value, json};
use vmjobs_plumbing::{
    fleet::derived_key,
    job_files::{self, Jobs},
};
use vmjobs_schemas::{BatchId, Key, Placeholders};

use super::sheet;

/// Every job of the first row, then every job of the next. With one bad row there is none.
pub fn jobs(paths: &[PathBuf], sheet: &sheet::Text, batch: Option<&BatchId>) -> Result<Jobs, Vec<String>> {
    let paths: Vec<_> = paths
        .iter()
        .map(|path| job_files::files_in(path))
        .collect::<Result<_, _>>()
        .map_err(|it| vec![it])?;
    let read = |path: PathBuf| job_files::contents(&path).map(|bytes| (path, bytes));
    let files: Vec<_> =
        paths.concat().into_iter().map(read).collect::<Result<_, _>>().map_err(|it| vec![it])?;

    let (mut jobs, mut problems, mut line_of_key) = (Jobs::default(), Vec::new(), HashMap::new());
    for row in sheet.rows(&columns(&files)?.0)? {
        let (mut found, mut step) = (Vec::new(), 0);
        for (path, bytes) in &files {
            let parsed = job_files::parse(path, bytes, |job| {
                step += 1;
                let filled = Placeholders::fill(job, &mut |column| row.cells[column].clone());
                found.extend(filled.err().map(|problem| problem.to_string()));
                jobs.made_up_keys.extend(complete(job, batch, step));
            });
            for job in parsed.map_err(|more| found.extend(more)).unwrap_or_default() {
                let first = *line_of_key.entry((job.owner.clone(), job.key.clone())).or_insert(row.line);
                if first != row.line {
                    found.push(format!("its key `{}` is also that of line {first}", job.key));
                }
                jobs.all.push(job);
            }
        }
        problems.extend(found.iter().map(|problem| format!("{}:{}: {problem}", sheet.name, row.line)));
    }
    if problems.is_empty() { Ok(jobs) } else { Err(problems) }
}

fn columns(files: &[(PathBuf, Vec<u8>)]) -> Result<Placeholders, Vec<String>> {
    let (mut columns, mut problems) = (Placeholders::default(), Vec::new());
    for (path, bytes) in files {
        let (name, mut is_parsed) = (job_files::name_of(path), false);
        // Its jobs are not valid yet, so only whether it can be parsed counts.
        let parsed = job_files::parse(path, bytes, |job| {
            is_parsed = true;
            problems.extend(columns.note(job).err().map(|problem| format!("{name}: {problem}")));
        });
        if !is_parsed {
            problems.extend(parsed.err().into_iter().flatten());
            problems
                .push(format!("{name}: a value that starts with `{{{{` needs quotes, as in \"{{{{vm}}}}\""));
        }
    }
    if problems.is_empty() && columns.0.is_empty() {
        problems.push("the jobs name no column; write one as \"{{vm}}\", with the quotes".into());
    }
    if problems.is_empty() { Ok(columns) } else { Err(problems) }
}

/// Gives a job its batch and its key, as `--each` would. With no batch, it returns the key that it has made up.
fn complete(job: &mut Map<String, Value>, batch: Option<&BatchId>, step: usize) -> Option<String> {
    if let Some((id, settings)) =
        batch.and_then(|id| Some((id, job.entry("batch").or_insert(json!({})).as_object_mut()?)))
    {
        settings.insert("id".into(), json!(id));
    }
    if job.contains_key("key") {
        return None;
    }
    let text = |field| job.get(field).and_then(Value::as_str);
    let (id, vm) = (job.get("batch").and_then(|batch| batch["id"].as_str()), text("vm").or(text("pool")));
    let derived = id.map(|id| {
        derived_key(id, text("target").unwrap_or_default(), vm.unwrap_or_default(), &step.to_string())
    });
    let key = derived.clone().unwrap_or_else(Key::random).to_string();
    job.insert("key".into(), json!(key));
    derived.is_none().then_some(key)
}
