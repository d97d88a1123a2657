//! What a job did, by the platform's account wherever it can be read.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::json;
use uuid::Uuid;
use vmjobs_schemas::{Change, Code, Job, Outcome, Params, Sensitive, Status};

use crate::{
    decide,
    driver::View,
    facts::Facts,
    identity::Identity,
    record::{Check, Ending, Past, Record, Remedy, Revert},
    secrets,
    undo::lasting_deed,
};

/// The VM at the end of a run.
#[derive(Clone, Copy)]
pub(crate) enum After<'a> {
    /// It was read, or predicted. `None` means that there is none.
    Seen(Option<&'a View>),
    Unread,
}

impl<'a> After<'a> {
    pub fn view(self) -> Option<&'a View> {
        if let Self::Seen(view) = self { view } else { None }
    }
}

pub(crate) fn outcome(job: &Job, record: &Record, after: After<'_>) -> Outcome {
    let Past { changes, were_unset, unexpected, destroys, steps, disruptive, first_error } =
        total(job, record, after);
    let view = after.view();
    let is_staged = !record.staged.is_empty() || view.is_some_and(|view| !view.staged.is_empty());
    let ending = record.verdict();
    let mut outcome = Outcome {
        changed: !steps.is_empty() || !changes.is_empty(),
        reboot_required: is_staged && view.is_none_or(View::is_in_use),
        disruptive,
        changes,
        were_unset,
        unexpected,
        destroys,
        spared: record.spared.clone(),
        reverted: ending.is_some_and(|ending| ending.revert == Revert::Worked),
        health: record.check.as_ref().and_then(Check::health),
        plan: None,
        irreversible: Vec::new(),
        steps,
        resource: view
            .map(|view| view.resource_with(&job.params.include))
            .or_else(|| record.resource.clone()),
        state: view.map(|view| secrets::without_secrets(&view.state)),
        warnings: record.warnings.clone(),
        error: ending.map(|ending| ending.failure.clone()),
        first_error,
        omitted: Vec::new(),
    };
    let restored =
        outcome.changes.iter().find(|change| change.path == "backup").map(|change| change.to.clone());
    if let Some((resource, name)) =
        outcome.resource.as_mut().zip(record.backup.clone().map(Into::into).or(restored))
    {
        resource.details.insert("backup".into(), name);
    }
    if let Some(Check::Waived(excuse)) = &record.check {
        outcome.warnings.push(format!("not verified: {excuse}"));
    }
    let left_alone = |names: &Vec<String>| {
        format!("spec.{} was left, since it has been changed meanwhile", names.join("."))
    };
    outcome.warnings.extend(record.changed_since.iter().map(left_alone));
    if let Some(remedy) = &record.remedy {
        tell_of_remedy(remedy, record.ending(), &mut outcome);
    }
    // The VM that the job guarded against may be another customer's.
    let is_guarded = ending.is_some_and(|ending| ending.failure.code == Code::PreconditionFailed);
    if is_guarded && record.steps_done() == 0 {
        (outcome.resource, outcome.state, outcome.reboot_required) = (None, None, false);
        outcome.spared.clear();
    }
    outcome
}

/// Of a rehearsal that took `found` to `predicted`. It leaves out what differs from one run to the next: the values that
/// the platform or the job's marker chooses, and the time in a snapshot's name.
pub(crate) fn plan_digest(
    job: &Job,
    submitted: &Params,
    rehearsed: &Record,
    found: Option<&View>,
    predicted: Option<&View>,
) -> String {
    let Past { changes, destroys, disruptive, .. } = total(job, rehearsed, After::Seen(predicted));
    let named = job.spec_or_empty().to_value();
    let change = |Change { path, from, to }: Change| match path.as_str() {
        _ if path.starts_with("snapshots.") && from.is_null() => json!("snapshots"),
        "node" => json!([path, from]),
        // A copy's size is its source's.
        _ if path == "power" || path == "memory" || path.starts_with("cpu.") || path.ends_with(".size") => {
            json!([path, from, to])
        }
        _ => json!([path, from, decide::names(&named, &path).then_some(to)]),
    };
    let changes: BTreeSet<_> = changes.into_iter().map(|it| change(it).to_string()).collect();
    let (vm, ops) = (
        found.map(|view| Identity::of(&view.resource)),
        Vec::from_iter(rehearsed.sent().map(|entry| entry.op)),
    );
    // No state need show what a disk was made from.
    let images =
        Vec::from_iter(job.vm_spec().clone().images_mut().map(|(_, image)| Sensitive::hidden_in_url(image)));
    // The digest is shown, and must not let anybody check a guess at the password.
    let params = Params { password: None, ..submitted.clone() };
    let plan = json!([vm, params, images, ops, changes, destroys, disruptive]).to_string();
    Uuid::new_v5(&Uuid::NAMESPACE_OID, plan.as_bytes()).simple().to_string()
}

/// `ending` is the remedy's own.
fn tell_of_remedy(remedy: &Remedy, ending: Option<&Ending>, outcome: &mut Outcome) {
    let cause = remedy.failed.ending().map(|ending| &ending.failure);
    outcome.warnings.extend(ending.zip(cause).map(|(ending, cause)| {
        match (ending.status, ending.failure.code) {
            (Status::InDoubt, _) => format!("on_failure was taking the job back, after: {cause}"),
            (_, Code::Unhealthy) => {
                format!("on_failure: the old values did not help: {}", ending.failure.message)
            }
            _ => format!("on_failure could not take the job back: {}", ending.failure),
        }
    }));
    outcome.reverted |= ending.is_none_or(|ending| ending.failure.code == Code::Unhealthy);
    if remedy.spec.is_none() {
        outcome.disruptive = false;
        outcome.changes.retain(|_| ending.is_some());
    }
}

/// What a later run has to know of this one and those before it.
pub(crate) fn past(job: &Job, record: &Record, after: After<'_>) -> Past {
    let mut past = total(job, record, after);
    past.first_error = past.first_error.or_else(|| Some(record.verdict()?.failure.clone()));
    past
}

/// What the job has done in all its runs.
pub(crate) fn total(job: &Job, record: &Record, after: After<'_>) -> Past {
    let mut total = record.past.as_deref().cloned().unwrap_or_default();
    let is_new = |path: &&String| total.changes.iter().all(|change| change.path != **path);
    total.were_unset.extend(record.before.iter().flat_map(|before| &before.defaults).filter(is_new).cloned());
    for entry in record.sent() {
        total.steps.push(entry.in_words());
        total.changes.extend(entry.unseen.iter().cloned());
        total.disruptive |= entry.interrupts && !record.vm_is_new();
        for thing in &entry.destroys {
            if !total.destroys.contains(thing) {
                total.destroys.push(thing.clone());
            }
        }
    }
    match after {
        After::Seen(view) if record.has_written() => {
            let after = Facts::of(job, view);
            correct(&mut total.changes, &after);
            let seen: Vec<_> = record.before.iter().flat_map(|before| before.changes_to(&after)).collect();
            let is_new = |path: &String| total.changes.iter().all(|change| change.path != *path);
            total.unexpected.extend(unexpected(job, record, &seen).filter(is_new));
            total.changes.extend(seen);
        }
        After::Seen(_) => {}
        After::Unread => total.changes.extend(record.sent().flat_map(|entry| entry.expected.iter().cloned())),
    }
    total.changes = merged(total.changes);
    for paths in [&mut total.were_unset, &mut total.unexpected] {
        paths.retain(|path| total.changes.iter().any(|change| change.path == *path));
    }
    total.changes.iter_mut().for_each(|change| secrets::hide_in_change(job, change));
    total
}

/// Somebody else may have made these while the job ran. It matters only where the job could be taken back.
fn unexpected(job: &Job, record: &Record, seen: &[Change]) -> impl Iterator<Item = String> {
    let (named, is_reversible) =
        (job.spec_or_empty().to_value(), !record.made_vm && lasting_deed(job).is_none());
    let expected: HashSet<_> =
        record.sent().flat_map(|entry| &entry.expected).map(|change| &change.path).collect();
    let is_ours = move |path: &String| {
        ["power", "node"].contains(&path.as_str()) || decide::names(&named, path) || expected.contains(path)
    };
    seen.iter().map(|change| change.path.clone()).filter(move |path| is_reversible && !is_ours(path))
}

/// Where the VM shows a field, its value there counts for more than any earlier word.
fn correct(changes: &mut [Change], after: &Facts) {
    if changes.is_empty() {
        return;
    }
    let fields = Facts::default().changes_to(after);
    let shown: HashMap<_, _> = fields.into_iter().map(|field| (field.path, field.to)).collect();
    for change in changes {
        if let Some(value) = shown.get(&change.path) {
            change.to = value.clone();
        }
    }
}

/// One change for each path, from its first value to its last.
fn merged(changes: Vec<Change>) -> Vec<Change> {
    let (mut merged, mut positions) = (Vec::<Change>::new(), HashMap::new());
    for change in changes {
        let position = *positions.entry(change.path.clone()).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(earlier) => earlier.to = change.to,
            None => merged.push(change),
        }
    }
    merged.retain(|change| change.from != change.to || change.to == Sensitive::HIDDEN);
    merged
}
