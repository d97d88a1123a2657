//! What a guest has to do about the changes to its cloud-init settings.
//!
//! cloud-init by itself does everything again or nothing, and never removes a key. So each seed has a script, as
//! vendor data, which stays out of the way of the user's. A guest may miss any number of seeds, so the script has
//! the chores of earlier changes too, and the guest remembers which it has done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::spec::CloudInit;

use super::devices::Drive;

const SCRIPT: &str = include_str!("boothook.sh");
/// How many chores are kept of those that the guest has been started with, in case that boot was cut short.
const MOST_DELIVERED: usize = 100;

/// Oldest first. It is a stored format, and holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chores(Vec<Chore>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Chore {
    id: Uuid,
    task: Task,
    /// Whether the guest was seen running with a seed that had it.
    delivered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// By its base64, from every account.
    RemoveKey(String),
    /// Of this account, or else of the image's default user.
    LockPassword(Option<String>),
    /// One of cloud-init's modules.
    Rerun(String),
    RerunAll,
    /// Rerun all unless the guest has booted as this instance, whose seed had no chores to say what it changed.
    CatchUp(String),
    /// The guest had booted from this disk before its first seed, so its host keys are its own and not an image's.
    Adopt(String),
    /// The guest's disk is a copy, so its machine id may be its source's. This is the one to take.
    SetMachineId(Uuid),
}

impl Chores {
    /// Adds tasks of the run with this marker, each in the place of an earlier one like it.
    pub fn add(&mut self, tasks: impl IntoIterator<Item = Task>, marker: Uuid) {
        for task in tasks {
            let is_id = |task: &Task| matches!(task, Task::SetMachineId(_));
            self.0.retain(|chore| chore.task != task && !(is_id(&chore.task) && is_id(&task)));
            self.0.push(Chore {
                id: Uuid::new_v5(&marker, task.command().as_bytes()),
                task,
                delivered: false,
            });
        }
    }

    pub fn note_delivery(&mut self) {
        self.0.drain(..self.0.len().saturating_sub(MOST_DELIVERED));
        self.0.iter_mut().for_each(|chore| chore.delivered = true);
    }

    /// A key that is given again is no longer to be removed.
    pub fn spare_keys_of(&mut self, settings: &CloudInit) {
        let keys = keys(settings);
        self.0.retain(|chore| !matches!(&chore.task, Task::RemoveKey(key) if keys.contains_key(key)));
    }

    /// Forgets the adoption of any disk but `boot`. Returns whether there was one.
    pub fn disown_other_disks(&mut self, boot: Option<Drive<'_>>) -> bool {
        let (count, own) = (self.0.len(), Task::adopt(boot));
        self.0.retain(|chore| !matches!(chore.task, Task::Adopt(_)) || own.as_ref() == Some(&chore.task));
        self.0.len() < count
    }

    /// An adopted disk is still that disk at the path that it was `moved` to.
    pub fn follow(&mut self, moved: &BTreeMap<String, String>) {
        for chore in &mut self.0 {
            if let Task::Adopt(path) = &mut chore.task
                && let Some(new) = moved.get(path.as_str())
            {
                path.clone_from(new);
            }
        }
    }

    /// The keys that the guest may not have had the chance to remove.
    pub fn undelivered_keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|chore| match &chore.task {
            Task::RemoveKey(key) if !chore.delivered => Some(key),
            _ => None,
        })
    }

    pub fn vendor_data(&self) -> String {
        let lines = self.0.iter().map(|chore| format!("once {} {}\n", chore.id, chore.task.command()));
        format!("#cloud-boothook\n{}", SCRIPT.replace("# CHORES\n", &String::from_iter(lines)))
    }
}

impl Task {
    pub fn adopt(boot: Option<Drive<'_>>) -> Option<Self> {
        Some(Self::Adopt(boot?.source()?.name()))
    }

    /// What takes a guest that was set up with `had` to `wanted`.
    pub fn between(had: &CloudInit, wanted: &CloudInit) -> Vec<Self> {
        let kept = keys(wanted);
        let mut tasks =
            Vec::from_iter(keys(had).into_keys().filter(|it| !kept.contains_key(it)).map(Self::RemoveKey));
        let is_other_account = had.user != wanted.user || had.user_data != wanted.user_data;
        let has_password = wanted.password.value().is_some();
        if had.password.value().is_some() && (is_other_account || !has_password) {
            tasks.push(Self::LockPassword(had.user.value().cloned()));
        }
        tasks.extend((had.hostname != wanted.hostname).then(|| Self::Rerun("set_hostname".into())));
        if wanted.user_data.value().is_some() {
            tasks.extend(is_other_account.then_some(Self::RerunAll));
            return tasks;
        }
        let has_keys = wanted.ssh_keys.value().is_some();
        let modules = [
            // It locks the account's password, which may be one that its owner has set.
            ("users_groups", is_other_account && (wanted.user.value().is_some() || has_password || has_keys)),
            ("ssh", has_keys && (is_other_account || had.ssh_keys != wanted.ssh_keys)),
            ("set_passwords", has_password && (is_other_account || had.password != wanted.password)),
        ];
        tasks.extend(modules.into_iter().filter(|(_, is_due)| *is_due).map(|(it, _)| Self::Rerun(it.into())));
        tasks
    }

    /// As a call of one of the script's functions.
    fn command(&self) -> String {
        let (function, argument) = match self {
            Self::RemoveKey(key) => ("remove_key", key.as_str()),
            Self::LockPassword(user) => ("lock_password", user.as_deref().unwrap_or_default()),
            Self::Rerun(module) => ("rerun", module.as_str()),
            Self::RerunAll => ("rerun_all", ""),
            Self::CatchUp(instance) => ("catch_up", instance.as_str()),
            Self::Adopt(_) => ("adopt", ""),
            Self::SetMachineId(id) => return format!("set_machine_id {}", id.simple()),
        };
        format!("{function} '{}'", argument.replace('\'', r"'\''"))
    }
}

/// The public keys in `ssh_keys` or anywhere in the user data, by their base64, each as a result may name it.
pub fn keys(settings: &CloudInit) -> BTreeMap<String, String> {
    let in_user_data = settings.user_data.value().into_iter().flat_map(|raw| base64_keys(raw.expose()));
    let lines = settings.ssh_keys.value().into_iter().flatten();
    let listed = lines.flat_map(|line| base64_keys(line).into_iter().map(|key| (key, line.clone())));
    in_user_data.map(|key| (key.clone(), key)).chain(listed).collect()
}

/// Only what follows the name of a kind of key counts, so no line of a private key does.
fn base64_keys(text: &str) -> Vec<String> {
    let is_kind = |word: &str| ["ssh-", "ecdsa-", "rsa-"].iter().any(|kind| word.contains(kind));
    let is_base64 = |it: &char| it.is_ascii_alphanumeric() || matches!(it, '+' | '/' | '=');
    let pairs = text.split_whitespace().zip(text.split_whitespace().skip(1));
    let keys = pairs.filter(|(kind, key)| is_kind(kind) && key.starts_with("AAAA"));
    keys.map(|(_, key)| key.chars().take_while(is_base64).collect()).collect()
}
