//! Checks requests against Proxmox's published API schema, independently of the simulator's own rules.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::Context;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::proxmox::params::Params;
use crate::{lock, proxmox::model::property};

const VIOLATIONS_KEPT: usize = 1000;

type Fields = HashMap<String, Field>;

#[derive(Deserialize)]
struct Endpoint {
    parameters: Parameters,
}

#[derive(Deserialize)]
struct Parameters {
    #[serde(default)]
    properties: Fields,
}

/// Proxmox's dialect writes numbers and booleans now as numbers, now as strings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Field {
    r#type: String,
    r#enum: Option<Vec<String>>,
    optional: Value,
    minimum: Value,
    maximum: Value,
    max_length: Value,
    pattern: Option<String>,
    requires: Option<String>,
    alias: Option<String>,
    key_alias: Option<String>,
    #[serde(rename = "default_key")]
    default_key: Value,
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Format {
    /// The name of a check that exists only in Perl.
    Named(#[expect(dead_code, reason = "tells this variant from the other")] String),
    Properties(Fields),
}

/// Methods by path, such as `/nodes/{node}/qemu`.
type Paths = HashMap<String, HashMap<String, Endpoint>>;

/// Tests start hundreds of simulators, and reading the schema costs more than the rest of a start.
static LOADED: LazyLock<Mutex<HashMap<PathBuf, Arc<Paths>>>> = LazyLock::new(Mutex::default);
static PATTERNS: LazyLock<Mutex<HashMap<String, Option<Regex>>>> = LazyLock::new(Mutex::default);

pub struct SchemaCheck {
    paths: Arc<Paths>,
    violations: Mutex<Vec<String>>,
}

impl SchemaCheck {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let mut loaded = lock(&LOADED);
        if !loaded.contains_key(file) {
            let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
            let paths = read().with_context(|| format!("cannot read the API schema {}", file.display()))?;
            loaded.insert(file.to_owned(), paths);
        }
        Ok(Self { paths: loaded[file].clone(), violations: Mutex::default() })
    }

    pub fn violations(&self) -> Vec<String> {
        lock(&self.violations).clone()
    }

    pub fn check(&self, method: &str, segments: &[&str], params: &Params) {
        let found =
            self.paths.iter().find_map(|(path, methods)| Some((bind(path, segments)?, methods.get(method)?)));
        let problems = match found {
            Some((mut values, endpoint)) => {
                values.extend(params.0.clone());
                self.check_fields(&endpoint.parameters.properties, &values)
            }
            None => vec!["no such endpoint".to_owned()],
        };
        let mut violations = lock(&self.violations);
        violations
            .extend(problems.iter().map(|problem| format!("{method} /{}: {problem}", segments.join("/"))));
        violations.truncate(VIOLATIONS_KEPT);
    }

    fn check_fields(&self, fields: &Fields, values: &property::Properties) -> Vec<String> {
        let required =
            fields.iter().filter(|(_, field)| number(&field.optional) != Some(1.0) && field.alias.is_none());
        let missing = required
            .filter(|(name, _)| !values.contains_key(*name))
            .map(|(name, _)| format!("{name} is missing"));
        let wrong = values.iter().filter_map(|(name, value)| {
            let numbered = || {
                fields.get(&format!("{}[n]", name.trim_end_matches(|letter: char| letter.is_ascii_digit())))
            };
            let problem =
                match fields.get(name).or_else(|| numbered().filter(|_| name.ends_with(char::is_numeric))) {
                    None => "is unknown".to_owned(),
                    Some(Field { requires: Some(other), .. }) if !values.contains_key(other) => {
                        format!("requires {other}")
                    }
                    Some(field) => self.check_value(field, value).err()?,
                };
            Some(format!("{name} {problem}"))
        });
        missing.chain(wrong).collect()
    }

    // Problems leave the value out, since it may be a secret.
    fn check_value(&self, field: &Field, value: &str) -> property::Checked {
        let parsed = value.parse::<f64>().ok();
        let typed = match field.r#type.as_str() {
            "boolean" => matches!(value, "0" | "1"),
            "integer" => value.parse::<i64>().is_ok(),
            "number" => parsed.is_some(),
            _ => true,
        };
        property::ensure(typed, || format!("is no {}", field.r#type))?;
        let below = parsed.zip(number(&field.minimum)).is_some_and(|(value, minimum)| value < minimum);
        let above = parsed.zip(number(&field.maximum)).is_some_and(|(value, maximum)| value > maximum);
        property::ensure(!below && !above, || "is out of range")?;
        let length = value.chars().count() as f64;
        property::ensure(number(&field.max_length).is_none_or(|max| length <= max), || "is too long")?;
        let listed = field.r#enum.as_ref().is_none_or(|words| words.iter().any(|word| word == value));
        property::ensure(listed, || "is not in the enumeration")?;
        let matches = field.pattern.as_ref().is_none_or(|pattern| self.matches(pattern, value));
        property::ensure(matches, || "does not match its pattern")?;
        match &field.format {
            Some(Format::Properties(fields)) => self.check_properties(fields, value),
            _ => Ok(()),
        }
    }

    fn check_properties(&self, fields: &Fields, text: &str) -> property::Checked {
        let default_key =
            fields.iter().find(|(_, field)| !field.default_key.is_null()).map_or("", |(name, _)| name);
        let mut values = property::Properties::new();
        for (key, value) in property::split(text, default_key)? {
            let field = fields.get(&key);
            values.extend(field.and_then(|field| field.key_alias.clone()).map(|alias| (alias, key.clone())));
            let flag =
                field.filter(|field| field.r#type == "boolean").and_then(|_| property::parse_flag(&value));
            let name = field.and_then(|field| field.alias.clone()).unwrap_or(key);
            values.insert(name, flag.map_or(value, |flag| u8::from(flag).to_string()));
        }
        let problems = self.check_fields(fields, &values);
        property::ensure(problems.is_empty(), || format!("has bad properties: {}", problems.join(", ")))
    }

    /// A Perl pattern that has no counterpart here passes everything.
    fn matches(&self, pattern: &str, value: &str) -> bool {
        let translate =
            || Regex::new(&format!("^(?:{})$", pattern.replace("(?^", "(?").replace("{,", "{0,"))).ok();
        let mut patterns = lock(&PATTERNS);
        patterns
            .entry(pattern.to_owned())
            .or_insert_with(translate)
            .as_ref()
            .is_none_or(|regex| regex.is_match(value))
    }
}

/// The values of a path's `{variables}`, if `segments` fit it.
fn bind(path: &str, segments: &[&str]) -> Option<property::Properties> {
    let mut parts = path.split('/').skip(1);
    let mut values = property::Properties::new();
    for segment in segments {
        let part = parts.next()?;
        match part.strip_prefix('{') {
            Some(name) => values.extend([(name.replace('}', ""), segment.to_string())]),
            None if part == *segment => {}
            None => return None,
        }
    }
    parts.next().is_none().then_some(values)
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
