//! A resource's attributes, from which each is taken as it is converted; and the spec that they become.

use serde_json::{Map, Value, json};
use vmjobs_schemas::spec::paths::{at, names_along, put};

/// Paths have dots, and a block of which there can be only one needs no position.
pub struct Attributes {
    values: Value,
    /// The paths of those that were taken out unread.
    pub secrets: Vec<String>,
}

impl Attributes {
    pub fn new(mut values: Value, marked: &Value, known_secrets: &[&str]) -> Self {
        let mut secrets = Vec::new();
        walk(&mut values, marked, ("", ""), &mut |value, marked, (path, pattern)| {
            let is_secret = *marked == true || is_among(pattern, known_secrets);
            secrets.extend((is_secret && is_set(&value.take())).then(|| path.to_owned()));
        });
        Self { values, secrets }
    }

    /// The block at `path` as a resource of its own.
    pub fn split_off(&mut self, path: &str) -> Self {
        let prefix = format!("{path}.");
        let secrets =
            self.secrets.iter().filter_map(|secret| Some(secret.strip_prefix(&prefix)?.to_owned())).collect();
        Self { values: self.take(path), secrets }
    }

    fn at(&mut self, path: &str) -> Option<&mut Value> {
        path.split('.').try_fold(&mut self.values, |group, name| match (group, name.parse::<usize>()) {
            (Value::Array(items), Ok(position)) => items.get_mut(position),
            (Value::Array(blocks), Err(_)) => blocks.first_mut()?.get_mut(name),
            (group, _) => group.get_mut(name),
        })
    }

    /// The attribute as it stands, also if it is false or zero.
    pub fn take(&mut self, path: &str) -> Value {
        self.at(path).map(Value::take).unwrap_or_default()
    }

    /// `null` for what providers write for "not set": false, zero, and whatever is empty.
    pub fn given(&mut self, path: &str) -> Value {
        Some(self.take(path)).filter(is_set).unwrap_or_default()
    }

    /// Text or a number that is set.
    pub fn text(&mut self, path: &str) -> Option<String> {
        text(&self.given(path))
    }

    /// Like [`Self::text`], and leaves it.
    pub fn peek(&mut self, path: &str) -> Option<String> {
        self.at(path).filter(|value| is_set(value)).and_then(|value| text(value))
    }

    /// A number with this unit after it.
    pub fn measure(&mut self, path: &str, unit: &str) -> Option<String> {
        self.text(path).map(|number| number + unit)
    }

    /// The paths of the blocks in a list.
    pub fn blocks(&mut self, path: &str) -> Vec<String> {
        let count = self.at(path).and_then(|list| list.as_array()).map_or(0, Vec::len);
        (0..count).map(|position| format!("{path}.{position}")).collect()
    }

    /// Whether anything at or below `path` was taken out as a secret.
    pub fn has_secret(&self, path: &str) -> bool {
        self.secrets.iter().any(|secret| {
            let mut names = secret.split('.');
            let is_position = |name: &str| name.parse::<usize>().is_ok();
            path.split('.')
                .all(|wanted| names.find(|name| is_position(wanted) || !is_position(name)) == Some(wanted))
        })
    }

    /// A list of blocks, with those of `fields` that are set. One with a gap would replace the VM's whole list.
    pub fn list(&mut self, path: &str, fields: &[&str]) -> Vec<Value> {
        if self.has_secret(path) {
            return Vec::new();
        }
        let blocks = self.blocks(path).into_iter();
        let given = blocks.map(|block| {
            fields
                .iter()
                .map(|name| ((*name).to_owned(), self.given(&format!("{block}.{name}"))))
                .collect::<Vec<_>>()
        });
        given
            .map(|fields| {
                fields.into_iter().filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>().into()
            })
            .collect()
    }

    /// The paths of all that is still there, and that somebody has set.
    pub fn left(&mut self, computed: &[&str], defaults: &[(&str, &str)]) -> Vec<String> {
        let mut found = Vec::new();
        walk(&mut self.values, &Value::Null, ("", ""), &mut |value, _, (path, pattern)| {
            let differs = match defaults.iter().find(|(known, _)| *known == pattern) {
                Some((_, default)) => text(value).is_some_and(|value| !value.is_empty() && value != *default),
                None => is_set(value),
            };
            found.extend((differs && !is_among(pattern, computed)).then(|| path.to_owned()));
        });
        found
    }
}

/// Visits each scalar with what `marked` has for it, its path, and that path without positions.
fn walk(
    value: &mut Value,
    marked: &Value,
    paths: (&str, &str),
    visit: &mut impl FnMut(&mut Value, &Value, (&str, &str)),
) {
    let join =
        |path: &str, name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let inner = |own| if *marked == true { marked } else { own };
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            walk(field, inner(&marked[name]), (&join(paths.0, name), &join(paths.1, name)), visit);
        }),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(position, item)| {
            walk(item, inner(&marked[position]), (&join(paths.0, &position.to_string()), paths.1), visit);
        }),
        scalar => visit(scalar, marked, paths),
    }
}

/// Whether `pattern` is one of `groups`, or lies below one.
fn is_among(pattern: &str, groups: &[&str]) -> bool {
    groups
        .iter()
        .filter_map(|group| pattern.strip_prefix(group))
        .any(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(is_set),
        Value::Object(fields) => fields.values().any(|field| !field.is_null()),
    }
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(String::from)
        .or_else(|| (value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

/// A spec in the making. It never has a `null`, which here would reset a field.
#[derive(Default)]
pub struct Draft {
    fields: Vec<(Vec<String>, Value)>,
    derived: Vec<String>,
}

impl Draft {
    /// Leaves out an empty list too, and any part of a list or a map that was a secret.
    pub fn set(&mut self, path: &str, value: impl serde::Serialize) {
        let names = names_along(path).unwrap_or_else(|| path.split('.').collect());
        match json!(value) {
            Value::Null => {}
            Value::Array(items) if items.is_empty() || items.contains(&Value::Null) => {}
            Value::Object(fields) if !fields.is_empty() && names != ["dynamix", "custom_fields"] => {
                fields.into_iter().for_each(|(name, field)| self.set(&format!("{path}.{name}"), field));
            }
            value => self.fields.push((names.into_iter().map(String::from).collect(), value)),
        }
    }

    /// For a field that no export has.
    pub fn leave_out(&mut self, path: &str, value: Value) {
        self.derived.extend((!value.is_null()).then(|| path.to_owned()));
    }

    /// For a list that is meant to be empty.
    pub fn set_empty(&mut self, path: &str) {
        self.fields.push((path.split('.').map(String::from).collect(), json!([])));
    }

    /// The spec without what the VM's `state` has and its `export` lacks, and the paths of those.
    pub fn for_a_file(self, state: &Value, export: &Value) -> (Value, Vec<String>) {
        let (mut spec, mut derived) = (json!({}), self.derived);
        for (names, value) in self.fields {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            if !at(state, &names).is_null() && at(export, &names).is_null() {
                derived.push(names.join("."));
            } else {
                put(&mut spec, &names, value);
            }
        }
        (spec, derived)
    }
}
