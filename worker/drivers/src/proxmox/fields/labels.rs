//! Labels as tags: `team: web` is the tag `team+web`. A tag of any other shape is somebody else's.

use std::collections::BTreeMap;

use vmjobs_schemas::{Failure, Patch};

use crate::proxmox::model::keys::items;

pub fn shown(tags: Option<&str>) -> BTreeMap<String, String> {
    let pairs = items(tags.unwrap_or_default()).filter_map(label);
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn foreign_tags(tags: Option<&str>) -> Vec<&str> {
    items(tags.unwrap_or_default()).filter(|tag| label(tag).is_none()).collect()
}

/// The tags after a job's changes to the labels.
pub fn relabel(
    tags: Option<&str>,
    wanted: &BTreeMap<String, Patch<String>>,
) -> Result<Option<String>, Failure> {
    let current = shown(tags);
    let differs = |name: &str| wanted.get(name).is_some_and(|value| value.value() != current.get(name));
    let kept =
        items(tags.unwrap_or_default()).filter(|tag| label(tag).is_none_or(|(name, _)| !differs(name)));
    let mut tags: Vec<_> = kept.map(String::from).collect();
    for (name, value) in wanted.iter().filter(|(name, _)| differs(name)) {
        let Some(value) = value.value() else { continue };
        let tag = format!("{name}+{value}");
        if label(&tag).is_none() {
            return Err(Failure::invalid(
                format_args!("spec.labels.{name}"),
                "a label is kept as the tag `name+value`, which holds only a-z, 0-9, `_`, `.` and `-`, \
                 starts with neither of the last two, and has at most 255 characters",
            ));
        }
        tags.push(tag);
    }
    Ok((!tags.is_empty()).then(|| tags.join(";")))
}

/// Proxmox lower-cases tags, so a capital would not read back.
fn label(tag: &str) -> Option<(&str, &str)> {
    let plain = |text: &str| text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '.' | '-'));
    let fits = tag.len() <= 255 && !tag.starts_with(['.', '-', '+']);
    tag.split_once('+').filter(|(name, value)| fits && plain(name) && plain(value))
}
