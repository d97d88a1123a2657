//! The metadata that lets somebody in, and what a guest makes of a change to it.
//!
//! Google's guest agent adds and removes the keys in `ssh-keys`. cloud-init copies some at the first boot, and
//! nothing removes those copies.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::{Failure, VmSpec};

use super::values::block;

type Entries = BTreeMap<String, String>;

/// The second is the older name.
const SSH_KEYS: [&str; 2] = ["ssh-keys", "sshKeys"];
const USER_DATA: &str = "user-data";
const OTHERS: [&str; 3] = [USER_DATA, "user-data-encoding", "windows-keys"];
/// The users whose keys cloud-init copies: its own, and the default one of the public images on which it runs.
const COPIED: [&str; 2] = ["cloudinit", "ubuntu"];

/// Whether the spec may change a key.
pub fn is_in(spec: &VmSpec) -> bool {
    !spec.cloud_init.is_absent() || SSH_KEYS.iter().any(|name| block(spec).metadata.contains_key(*name))
}

/// A source's metadata as its clone gets it.
pub fn without_login(source: &Entries) -> Entries {
    let mut entries = source.clone();
    entries.retain(|name, _| !SSH_KEYS.contains(&name.as_str()) && !OTHERS.contains(&name.as_str()));
    entries
}

/// The keys that `wanted` has lost, and that the guest will still accept.
pub fn keys_left(held: &Entries, wanted: &Entries, project: &Entries) -> Vec<String> {
    let has_project_keys = !is_on(wanted.get("block-project-ssh-keys"));
    let (kept, inherited) =
        (logins(wanted), if has_project_keys { logins(project) } else { BTreeSet::new() });
    let (seeded, reseeded) = (seeded_keys(held), seeded_keys(wanted));
    let removed = logins(held).into_iter().filter(|login| !kept.contains(login));
    let left = removed
        .filter(|login| COPIED.contains(&login.0) || inherited.contains(login) || seeded.contains(&login.1));
    left.map(|(_, key)| key).chain(seeded.difference(&reseeded).cloned()).collect()
}

/// Under OS Login a guest takes no key from metadata.
pub fn require_keys_count(
    spec: &VmSpec,
    held: &Entries,
    wanted: &Entries,
    project: &Entries,
) -> Result<(), Failure> {
    let has_keys = spec.cloud_init.value().is_some_and(|init| init.ssh_keys.value().is_some());
    let os_login = is_on(wanted.get("enable-oslogin").or(project.get("enable-oslogin")));
    let held = logins(held);
    if has_keys && os_login && logins(wanted).iter().any(|it| !held.contains(it) && !COPIED.contains(&it.0)) {
        let why = "the guest would ignore them under OS Login; set `gce.metadata.enable-oslogin` to `FALSE`";
        return Err(Failure::unsupported("spec.cloud_init.ssh_keys", why));
    }
    Ok(())
}

fn is_on(flag: Option<&String>) -> bool {
    flag.is_some_and(|flag| ["true", "y", "yes", "1"].contains(&flag.trim().to_lowercase().as_str()))
}

/// Each user with each of their keys.
fn logins(entries: &Entries) -> BTreeSet<(&str, String)> {
    let lines = SSH_KEYS.iter().filter_map(|name| entries.get(*name)).flat_map(|text| text.lines());
    lines
        .filter_map(|line| line.split_once(':'))
        .flat_map(|(user, rest)| keys_in(rest).into_iter().map(move |key| (user, key)))
        .collect()
}

fn seeded_keys(entries: &Entries) -> BTreeSet<String> {
    entries.get(USER_DATA).map(|text| keys_in(text)).unwrap_or_default()
}

/// The public keys in any text, without their comments.
fn keys_in(text: &str) -> BTreeSet<String> {
    let is_break = |c: char| c.is_whitespace() || "\"',[]{}\\".contains(c);
    let words: Vec<_> = text.split(is_break).filter(|word| !word.is_empty()).collect();
    let is_kind = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    let keys = words.windows(2).filter(|pair| is_kind(pair[0]) && pair[1].starts_with("AAAA"));
    keys.map(|pair| pair.join(" ")).collect()
}
