//! Kubernetes' rules for names, which hold for KubeVirt and for Rancher.

use crate::Problem;

/// Annotations under this prefix hold the receipts of jobs, so no job may write them.
pub const RECEIPT_PREFIX: &str = "receipts.vmjobs.io/";

fn is_word(text: &str, inner: &[char], allowed: fn(char) -> bool) -> bool {
    text.starts_with(allowed)
        && text.ends_with(allowed)
        && text.chars().all(|c| allowed(c) || inner.contains(&c))
}

fn is_lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn is_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, &['-', '_', '.'], |c| c.is_ascii_alphanumeric())
}

fn require(holds: bool, rule: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(rule)) }
}

/// A name with no dots, as for a namespace, a disk or a pool.
pub fn short_name(text: &str) -> Result<(), Problem> {
    require(
        text.len() <= 63 && is_word(text, &['-'], is_lower),
        "must be 1 to 63 lower-case letters, digits or `-`, with no `-` at either end",
    )
}

/// The name of an object.
pub fn object_name(text: &str) -> Result<(), Problem> {
    require(
        text.len() <= 253 && text.split('.').all(|part| is_word(part, &['-'], is_lower)),
        "must be 1 to 253 lower-case letters, digits, `-` or `.`, with a letter or digit at each end",
    )
}

/// The key of a label, an annotation or a taint.
pub fn key(text: &str) -> Result<(), Problem> {
    let (domain, name) = text.split_once('/').map_or((None, text), |(domain, name)| (Some(domain), name));
    require(!text.starts_with(RECEIPT_PREFIX), "this prefix is kept for the receipts of jobs")?;
    require(
        is_value(name) && domain.is_none_or(|domain| object_name(domain).is_ok()),
        "a key is up to 63 letters, digits, `-`, `_` or `.`, after an optional `example.com/`",
    )
}

/// The value of a label or a taint.
pub fn value(text: &str) -> Result<(), Problem> {
    require(
        text.is_empty() || is_value(text),
        "a value is up to 63 letters, digits, `-`, `_` or `.`, with a letter or digit at each end",
    )
}

/// Entries by key, where a null one is removed.
pub type Entries = std::collections::BTreeMap<String, crate::Patch<String>>;

/// Checks the keys and values of the labels that a job sets.
pub fn labels(labels: &Entries) -> Result<(), Problem> {
    annotations(labels)?;
    let mut given = labels.iter().filter_map(|(key, label)| Some((key, label.value()?)));
    given.try_for_each(|(key, label)| value(label).map_err(|problem| problem.within(key)))
}

/// Checks the keys of the annotations that a job sets.
pub fn annotations(annotations: &Entries) -> Result<(), Problem> {
    annotations.keys().try_for_each(|name| key(name).map_err(|problem| problem.within(name)))
}
