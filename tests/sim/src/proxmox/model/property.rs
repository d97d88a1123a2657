//! Typed values, property strings (`value,key=value`) and sizes.

use std::collections::BTreeMap;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const UNKNOWN: &str =
    "property is not defined in schema and the schema does not allow additional properties";
pub const MISSING: &str = "property is missing and it is not optional";

/// The error is what Proxmox says is wrong.
pub type Checked<T = ()> = Result<T, String>;
pub type Properties = BTreeMap<String, String>;
pub type Fields = [(&'static str, Kind)];

/// Whether all of `$text` matches a regular expression, which is compiled once.
macro_rules! fits {
    ($text:expr, $pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("^(?-u:", $pattern, ")$")).expect("the pattern is valid")
        });
        PATTERN.is_match($text)
    }};
}
pub(in crate::proxmox) use fits;

/// What a parameter or a property may hold.
#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    Integer(i64, i64),
    Number(f64, f64),
    /// Text of at most this many characters.
    Text(usize),
    OneOf(&'static [&'static str]),
    Format(fn(&str) -> Checked),
}

impl Kind {
    pub const ANY: Self = Self::Text(usize::MAX);
    pub const COUNT: Self = Self::Integer(0, i64::MAX);
    pub const POSITIVE: Self = Self::Integer(1, i64::MAX);
    pub const RATE: Self = Self::Number(0.0, f64::MAX);

    pub fn check(self, value: &str) -> Checked {
        let mistyped = |name| format!("type check ('{name}') failed - got '{value}'");
        match self {
            Self::Flag => ensure(matches!(value, "0" | "1"), || mistyped("boolean")),
            Self::Integer(min, max) => within(value.parse().map_err(|_| mistyped("integer"))?, min, max),
            Self::Number(min, max) => {
                let number = value.parse().ok().filter(|number: &f64| number.is_finite());
                within(number.ok_or_else(|| mistyped("number"))?, min, max)
            }
            Self::Text(max) => {
                ensure(value.chars().count() <= max, || format!("value may only be {max} characters long"))
            }
            Self::OneOf(words) => ensure(words.contains(&value), || {
                format!("value '{value}' does not have a value in the enumeration '{}'", words.join(", "))
            }),
            Self::Format(check) => check(value).map_err(|problem| format!("invalid format - {problem}\n")),
        }
    }
}

pub fn ensure<S: Into<String>>(holds: bool, problem: impl FnOnce() -> S) -> Checked {
    if holds { Ok(()) } else { Err(problem().into()) }
}

fn within<T: PartialOrd + std::fmt::Display>(value: T, min: T, max: T) -> Checked {
    ensure(value >= min, || format!("value must have a minimum value of {min}"))?;
    ensure(value <= max, || format!("value must have a maximum value of {max}"))
}

pub fn kind_in(fields: &Fields, name: &str) -> Option<Kind> {
    fields.iter().find(|(field, _)| *field == name).map(|(_, kind)| *kind)
}

/// Splits a property string. A value with no key goes under `default_key`, if that is not empty.
pub fn split(text: &str, default_key: &str) -> Checked<Properties> {
    let mut properties = Properties::new();
    for part in text.split(',').filter(|part| !part.trim().is_empty()) {
        let (key, value) = part.split_once('=').unwrap_or((default_key, part));
        ensure(!key.is_empty(), || "value without key, but schema does not define a default key")?;
        ensure(!value.is_empty(), || "missing key in comma-separated list property")?;
        let repeated = properties.insert(key.to_owned(), value.to_owned()).is_some();
        ensure(!repeated, || format!("duplicate key in comma-separated list property: {key}"))?;
    }
    Ok(properties)
}

/// Checks each property, and spells booleans as `1` and `0`.
pub fn check_all(properties: &mut Properties, kind_of: impl Fn(&str) -> Option<Kind>) -> Checked {
    for (key, value) in properties {
        let kind = kind_of(key).ok_or_else(|| format!("format error\n{key}: {UNKNOWN}"))?;
        if let (Kind::Flag, Some(flag)) = (kind, parse_flag(value)) {
            *value = u8::from(flag).to_string();
        }
        kind.check(value).map_err(|problem| format!("format error\n{key}: {problem}"))?;
    }
    Ok(())
}

pub fn parse(text: &str, default_key: &str, fields: &Fields) -> Checked<Properties> {
    let mut properties = split(text, default_key)?;
    check_all(&mut properties, |key| kind_in(fields, key))?;
    Ok(properties)
}

/// One property of a stored string.
pub fn lookup(text: &str, default_key: &str, key: &str) -> Option<String> {
    split(text, default_key).ok()?.remove(key)
}

pub fn print(head: &str, rest: &Properties) -> String {
    rest.iter().fold(head.to_owned(), |text, (key, value)| format!("{text},{key}={value}"))
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// The items of a list, which may be separated by commas, semicolons or spaces.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ']).filter(|item| !item.is_empty())
}

const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', GIB), ('M', MIB), ('K', 1 << 10)];

/// Bytes, from `8G`, `1.5T` or a bare number of bytes.
pub fn parse_size(text: &str) -> Option<u64> {
    let with_unit = UNITS.iter().find_map(|(letter, bytes)| Some((text.strip_suffix(*letter)?, *bytes)));
    let (number, unit) = with_unit.unwrap_or((text, 1));
    let number: f64 = number.parse().ok().filter(|_| fits!(number, r"\d+(\.\d+)?"))?;
    Some((number * unit as f64) as u64)
}

pub fn print_size(bytes: u64) -> String {
    match UNITS.iter().find(|(_, unit)| bytes >= *unit && bytes.is_multiple_of(*unit)) {
        Some((letter, unit)) => format!("{}{letter}", bytes / unit),
        None => bytes.to_string(),
    }
}
