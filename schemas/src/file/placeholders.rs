//! `{{column}}` in a job's values. It is filled in after the file has been parsed, so a cell never becomes YAML.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::text_fields::is_text_field;
use crate::Problem;

/// The names that a file's jobs have in `{{…}}`, in lower case. `{{{{` stands for `{{` itself.
#[derive(Debug, Default)]
pub struct Placeholders(pub BTreeSet<String>);

impl Placeholders {
    /// Adds those of one job.
    pub fn note(&mut self, job: &Map<String, Value>) -> Result<(), Problem> {
        Self::fill(&mut job.clone(), &mut |name| {
            self.0.insert(name.into());
            String::new()
        })
    }

    /// Puts `cell` of each name in its place.
    pub fn fill(job: &mut Map<String, Value>, cell: &mut dyn FnMut(&str) -> String) -> Result<(), Problem> {
        fill_fields(job, &mut Vec::new(), cell)
    }
}

fn fill_fields(
    fields: &mut Map<String, Value>,
    path: &mut Vec<String>,
    cell: &mut dyn FnMut(&str) -> String,
) -> Result<(), Problem> {
    fields.iter_mut().try_for_each(|(name, value)| match name.contains("{{") {
        true => Err(Problem {
            path: path.clone(),
            message: "a column can give a value, and not a field's name".into(),
        }),
        false => fill_value(name.clone(), value, path, cell),
    })
}

fn fill_value(
    name: String,
    value: &mut Value,
    path: &mut Vec<String>,
    cell: &mut dyn FnMut(&str) -> String,
) -> Result<(), Problem> {
    path.push(name);
    match value {
        Value::Object(fields) => fill_fields(fields, path, cell)?,
        Value::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .try_for_each(|(place, item)| fill_value(place.to_string(), item, path, cell))?;
        }
        Value::String(text) if text.contains("{{") => {
            let filled =
                filled(text, cell).map_err(|why| Problem { path: path.clone(), message: why.into() })?;
            // Spreadsheets write TRUE. Numbers are read from text anyway.
            let takes_flags = !is_text_field(path) && path[0] != "metadata";
            *value =
                filled.to_lowercase().parse().ok().filter(|_| takes_flags).map_or(filled.into(), Value::Bool);
        }
        _ => {}
    }
    path.pop();
    Ok(())
}

fn filled(text: &str, cell: &mut dyn FnMut(&str) -> String) -> Result<String, &'static str> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("{{") {
        done.push_str(before);
        if let Some(after) = after.strip_prefix("{{") {
            (done, rest) = (done + "{{", after);
            continue;
        }
        let (name, after) =
            after.split_once("}}").ok_or("`{{` has no `}}`; write `{{{{` for the braces themselves")?;
        let (given, is_whole) = (cell(&name.trim().to_lowercase()), name.len() + 4 == text.len());
        // The text around it may be a script or a cloud-config, in which a new line would be a new command.
        if !is_whole && given.contains(char::is_control) {
            return Err("a cell with a line break can only be a whole value");
        }
        (done, rest) = (done + &given, after);
    }
    Ok(done + rest)
}
