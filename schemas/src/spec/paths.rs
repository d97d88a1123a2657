//! Dotted paths in a spec. A name in a map, such as a label's, may itself hold dots.

use std::{fmt, ops::Deref, str::FromStr, sync::LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Spec;
use crate::{Problem, names::name};

name! {
    /// A field of a spec, with all below it, such as `cloud_init.password`. `*` stands for any one name.
    FieldPath, check
}

/// Some fields of a group, each with all that is below it.
#[derive(Clone, Debug)]
pub struct Selection<'a>(Vec<Vec<&'a str>>);

impl<'a> Selection<'a> {
    /// These fields of a whole spec.
    pub fn of(paths: &'a [FieldPath]) -> Self {
        Self(paths.iter().filter_map(|path| names_along(path)).collect())
    }

    fn is_whole(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    fn below(&self, name: &str) -> Self {
        let paths = self.0.iter().filter_map(|names| names.split_first());
        Self(paths.filter(|(first, _)| [name, "*"].contains(first)).map(|(_, rest)| rest.to_vec()).collect())
    }

    /// The path of a field that `group` sets or resets, and that is not among these.
    pub fn first_outside(&self, group: &Value) -> Option<String> {
        group.as_object()?.iter().find_map(|(name, value)| match (self.below(name), value.as_object()) {
            (below, _) if below.is_whole() => None,
            (below, Some(fields)) if !fields.is_empty() => {
                Some(format!("{name}.{}", below.first_outside(value)?))
            }
            _ => Some(name.clone()),
        })
    }

    /// `base`, with these fields as `other` has them. One that it lacks is left out.
    pub fn overlay(&self, base: &Value, other: &Value) -> Value {
        if self.is_whole() {
            return other.clone();
        }
        if self.0.is_empty() || !base.is_object() && !other.is_object() {
            return base.clone();
        }
        let names = [base, other].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        let fields = names.map(|name| (name.clone(), self.below(name).overlay(&base[name], &other[name])));
        let fields: serde_json::Map<_, _> = fields.filter(|(_, value)| !value.is_null()).collect();
        if fields.is_empty() && base.is_null() { Value::Null } else { fields.into() }
    }
}

/// The names along a path. `None` if no spec has such a field.
pub fn names_along(path: &str) -> Option<Vec<&str>> {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| schemars::schema_for!(Spec).to_value());
    follow(&SCHEMA, &SCHEMA, path)
}

/// Whether a spec can give the field at `names` this value.
pub fn is_valid(names: &[&str], value: &Value, is_pool: bool) -> bool {
    Spec::read(&names.iter().rev().fold(value.clone(), |inner, name| json!({*name: inner})), is_pool).is_ok()
}

/// The field at `names`. One that is missing is null.
pub fn at<'a>(state: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().fold(state, |group, name| &group[name])
}

/// Sets the field at `names`, and makes the groups on the way to it.
pub fn put(state: &mut Value, names: &[&str], value: Value) {
    *names.iter().fold(state, |group, name| {
        if !group.is_object() {
            *group = json!({});
        }
        &mut group[name]
    }) = value;
}

fn follow<'p>(root: &Value, schema: &Value, path: &'p str) -> Option<Vec<&'p str>> {
    if let Some(pointer) = schema["$ref"].as_str() {
        return follow(root, root.pointer(pointer.strip_prefix('#')?)?, path);
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().find_map(|choice| follow(root, choice, path));
    }
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let entry = Some(&schema["additionalProperties"]).filter(|entry| entry.is_object() || **entry == true);
    let field = schema["properties"].get(name).or(entry).filter(|_| !name.is_empty())?;
    match rest.map(|rest| follow(root, field, rest)) {
        None => Some(vec![name]),
        Some(Some(below)) => Some([vec![name], below].concat()),
        Some(None) => entry.filter(|entry| !entry.to_string().contains("$ref")).map(|_| vec![path]),
    }
}

fn check(path: &str) -> Result<(), Problem> {
    let is_known = path.len() <= 255 && names_along(path).is_some();
    if is_known {
        Ok(())
    } else {
        Err(Problem::new("expected a field of a spec, such as `memory` or `cloud_init.password`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths<const N: usize>(texts: [&str; N]) -> [FieldPath; N] {
        texts.map(|text| text.parse().unwrap())
    }

    #[test]
    fn a_path_must_lead_to_a_field() {
        assert_eq!(names_along("nics.net0.vlan").unwrap(), ["nics", "net0", "vlan"]);
        assert_eq!(names_along("labels.example.com/team").unwrap(), ["labels", "example.com/team"]);
        for path in ["", "*", "ram", "cpu.", "cpu.count", "memory.max", "nics.net0.speed", "spec.memory"] {
            assert!(path.parse::<FieldPath>().is_err(), "{path}");
        }
    }

    #[test]
    fn a_field_is_outside_unless_it_or_a_group_above_it_is_named() {
        let allowed = paths(["cloud_init.password", "labels.a.b", "nics.*.model", "cpu"]);
        let outside = |spec| Selection::of(&allowed).first_outside(&spec);
        assert_eq!(
            outside(json!({"cloud_init": {"password": "x"}, "labels": {"a.b": null}, "cpu": null})),
            None
        );
        assert_eq!(outside(json!({"nics": {"net0": {"model": "e1000"}}})), None);
        for (spec, path) in [
            (json!({"cloud_init": null}), "cloud_init"),
            (json!({"cloud_init": {"password": "x", "user": "root"}}), "cloud_init.user"),
            (json!({"labels": {"a": "b"}}), "labels.a"),
            (json!({"labels": {"a.b.c": "d"}}), "labels.a.b.c"),
            (json!({"nics": {"net1": {}}}), "nics.net1"),
            (json!({"nics": {"net0": null}}), "nics.net0"),
            (json!({"nics": {"*.model": {"vlan": 1}}}), "nics.*.model.vlan"),
            (json!({"disks": {"scsi0": {"size": "1TiB"}}}), "disks.scsi0.size"),
        ] {
            assert_eq!(outside(spec).as_deref(), Some(path));
        }
    }

    #[test]
    fn an_overlay_takes_what_is_selected_and_also_its_absence() {
        let selected = paths(["cpu.cores", "description", "cloud_init.user"]);
        let base = json!({"cpu": {"cores": 1, "model": "host"}, "description": "old", "memory": "1GiB"});
        let other = json!({"cpu": {"cores": 4}, "memory": "8GiB", "cloud_init": {"search_domain": "a"}});
        let expected = json!({"cpu": {"cores": 4, "model": "host"}, "memory": "1GiB"});
        assert_eq!(Selection::of(&selected).overlay(&base, &other), expected);
    }
}
