//! Jobs, results and events as people read them. Not part of the library's stable interface.
//!
//! Nothing here ends in a line break, and no text of a user or a platform can move the cursor.

use serde_json::Value;
use vmjobs_schemas::{
    Change, Event, EventData, Failure, Health, Job, Outcome, Power, Report, Resource, Spared, Status, Thing,
    ThingKind,
};

/// A result, with its before and after.
///
/// ```text
/// succeeded  update lab/web-1  key order-1234-resize
///   cpu.cores  2 → 4
///   memory     4GiB → 8GiB
///   id 104, on pve1, running
/// ```
pub fn result(report: &Report) -> String {
    let Outcome { changes, destroys, spared, steps, state, resource, warnings, error, first_error, .. } =
        &report.outcome;
    let mut fields: Vec<_> =
        changes.iter().map(|change| (change.path.clone(), before_and_after(change))).collect();
    if let Some(state) = state.as_ref().filter(|_| report.action == "read") {
        flatten(String::new(), state, &mut fields);
    }
    let width = fields.iter().map(|(path, _)| path.chars().count()).max().unwrap_or(0).min(40);

    let mut lines: Vec<_> = fields.iter().map(|(path, shown)| format!("{path:width$}  {shown}")).collect();
    if report.dry_run || error.is_some() {
        let label = if report.dry_run { "would" } else { "done" };
        lines.extend(steps.iter().map(|step| format!("{label}: {step}")));
    }
    lines.extend(destroys.iter().map(|thing| printable(&format!("{} {thing}", destroyed_verb(report)))));
    lines.extend(
        spared
            .iter()
            .map(|Spared { thing, reason }| printable(&format!("{} {thing}: {reason}", spared_verb(report)))),
    );
    lines.extend(resource.iter().flat_map(included));
    lines.extend(resource.as_ref().map(whereabouts));
    lines.extend(restart(report).map(String::from));
    lines.extend(consequence(report).map(String::from));
    lines.extend(
        report
            .outcome
            .health
            .filter(|health| *health == Health::Healthy)
            .map(|_| "the guest is healthy".into()),
    );
    lines.extend(report.outcome.irreversible.iter().map(|what| format!("cannot be undone: {what}")));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(error.as_ref().map(failure));
    lines.extend(first_error.as_ref().map(|error| format!("first error: {}", failure(error))));
    let details = lines.iter().flat_map(|line| line.lines()).map(|line| format!("\n  {}", printable(line)));
    headline(report) + &details.collect::<String>()
}

/// Each field of a state, after a line break.
pub fn state(state: &Value) -> String {
    let mut fields = Vec::new();
    flatten(String::new(), state, &mut fields);
    fields.iter().map(|(path, shown)| format!("\n  {}  {shown}", printable(path))).collect()
}

/// `2 → 4`.
pub fn before_and_after(change: &Change) -> String {
    format!("{} → {}", value(&change.from), value(&change.to))
}

/// What a job did or why it did not, on one line.
pub fn gist(report: &Report) -> String {
    let Outcome { changes, destroys, spared, steps, reverted, irreversible, warnings, error, .. } =
        &report.outcome;
    let change = |change: &Change| format!("{} {}", change.path, before_and_after(change));
    let story = match error {
        Some(error) => format!("{}: {}", error.code, error.message.trim_end()),
        None if changes.is_empty() => steps.join(", "),
        None => changes.iter().map(change).collect::<Vec<_>>().join(", "),
    };
    // What cannot be undone comes first, where a narrow table does not cut it off.
    let parts = [
        listed(destroyed_verb(report), destroys.iter()),
        story,
        listed(spared_verb(report), spared.iter().map(|spared| &spared.thing)),
        if *reverted { "reverted".into() } else { String::new() },
        if irreversible.is_empty() {
            String::new()
        } else {
            format!("cannot be undone: {}", irreversible.join(", "))
        },
        if report.dry_run { warnings.join("; ") } else { String::new() },
    ];
    printable(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "))
}

/// A job on one line, after a word on where it stands.
pub fn job(standing: &str, job: &Job) -> String {
    job_line(standing, &job.action.to_string(), &job.target, job.subject(), &job.key)
}

/// Any event, after its time. Only a result takes more than a line.
pub fn event(event: &Event) -> String {
    let told = match &event.data {
        EventData::Job(report) if report.status.is_final() => result(report),
        EventData::Job(report) => {
            let step = report
                .step
                .as_ref()
                .map(|step| format!("step {} of {}, {}", step.number, step.of, step.summary));
            headline(report) + &reason(step.or_else(|| report.outcome.error.as_ref().map(failure)))
        }
        EventData::Target(health) => {
            let standing = if health.up { "up" } else { "down" };
            printable(&format!("target     {} is {standing}", health.target)) + &reason(health.reason.clone())
        }
        EventData::Batch(batch) => {
            let tally = format!("{} of {} succeeded, {} failed", batch.succeeded, batch.total, batch.failed);
            printable(&format!("batch      {} is {}, {tally}", batch.batch, batch.state))
                + &reason(batch.reason.clone())
        }
        EventData::Worker(worker) => {
            let finished: u64 = worker.finished.values().fold(0, |sum, count| sum.saturating_add(*count));
            printable(&format!(
                "worker     {}: {} running, {finished} finished",
                worker.worker, worker.running
            ))
        }
        EventData::Redis(loss) => {
            format!("redis      had lost writes; {} jobs restored, {} in doubt", loss.restored, loss.in_doubt)
        }
        _ => printable(&event.kind),
    };
    format!("{:.0}  {told}", event.time)
}

/// Spells out control characters, so that text stays text in a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

fn job_line(standing: &str, action: &str, target: &str, subject: &str, key: &str) -> String {
    printable(&format!("{standing:9}  {action} {target}/{subject}  key {key}"))
}

fn headline(report: &Report) -> String {
    let only_looks = report.dry_run || report.action == "read";
    let Outcome { changed, changes, destroys, .. } = &report.outcome;
    let idle = report.status == Status::Succeeded && !changed && changes.is_empty() && destroys.is_empty();
    let notes: Vec<String> = [
        report.owner.as_ref().map(|owner| format!("owner {owner}")),
        report.actor.as_ref().map(|actor| format!("asked by {actor}")),
        report.dry_run.then(|| "dry run".into()),
        (idle && !only_looks).then(|| "unchanged".into()),
        (idle && report.dry_run && report.outcome.steps.is_empty()).then(|| "nothing to change".into()),
        report.replayed.then(|| "replayed".into()),
        (report.attempts > 1).then(|| format!("{} attempts", report.attempts)),
    ]
    .into_iter()
    .flatten()
    .collect();
    let subject = report.subject().unwrap_or("?");
    let line = job_line(&report.status.to_string(), &report.action, &report.target, subject, &report.key);
    if notes.is_empty() { line } else { format!("{line}  ({})", notes.join(", ")) }
}

fn destroyed_verb(report: &Report) -> &'static str {
    if report.dry_run { "would destroy" } else { "destroyed" }
}

fn spared_verb(report: &Report) -> &'static str {
    if report.dry_run { "would spare" } else { "spared" }
}

/// `destroyed vm 104, disk local:vm-104-disk-0`. It is empty where there are no things.
fn listed<'a>(verb: &str, things: impl Iterator<Item = &'a Thing>) -> String {
    let names: Vec<_> = things.map(Thing::to_string).collect();
    if names.is_empty() { String::new() } else { format!("{verb} {}", names.join(", ")) }
}

/// A restart leaves `power` as it was, so no change shows it.
fn restart(report: &Report) -> Option<&'static str> {
    let Outcome { disruptive, resource, reverted, error, .. } = &report.outcome;
    let runs = resource.as_ref().is_some_and(|resource| resource.power == Some(Power::Running));
    match report.pool {
        _ if report.dry_run || !disruptive || report.action == "delete" => None,
        Some(_) => Some("running machines are replaced or removed"),
        None if !runs => None,
        // Its guest may have ignored the request to shut down.
        None if error.is_some() && !reverted => Some("the VM may have been restarted"),
        None => Some("the VM was restarted"),
    }
}

fn consequence(report: &Report) -> Option<&'static str> {
    if report.outcome.reverted {
        let is_gone = report.outcome.destroys.iter().any(|thing| thing.kind == ThingKind::Vm);
        return Some(if is_gone {
            "reverted: the new VM was deleted"
        } else {
            "reverted: the old values were put back"
        });
    }
    match (report.dry_run, report.outcome.reboot_required, report.outcome.disruptive) {
        (true, true, _) => Some("would need a reboot to take effect"),
        (false, true, _) => Some("needs a reboot to take effect"),
        (true, false, true) => Some("would interrupt what is running"),
        _ => None,
    }
}

/// What a `read` was asked to include, and the disks that are detached.
fn included(resource: &Resource) -> Vec<String> {
    let damaged = |is_usable: bool| if is_usable { "" } else { "  not usable" };
    let snapshots = resource.snapshots.iter().flatten().map(|it| {
        let time = it.taken_at.map(|time| format!("  {time:.0}")).unwrap_or_default();
        format!("snapshot {}{time}{}", it.name, damaged(it.usable))
    });
    let backups = resource.backups.iter().flatten();
    let backups = backups.map(|it| format!("backup {}  {:.0}{}", it.name, it.taken_at, damaged(it.usable)));
    let detached = resource.details.get("detached").and_then(Value::as_array).into_iter().flatten();
    let mut usage = Vec::new();
    resource.usage.iter().for_each(|it| flatten("usage".into(), &serde_json::json!(it), &mut usage));
    let usage = usage.iter().map(|(path, shown)| format!("{path}  {shown}"));
    let lines =
        snapshots.chain(backups).chain(detached.map(|disk| format!("detached {}", value(disk)))).chain(usage);
    lines.map(|line| printable(&line)).collect()
}

fn whereabouts(resource: &Resource) -> String {
    let mut parts = vec![format!("id {}", resource.id)];
    parts.extend(resource.node.iter().map(|node| format!("on {node}")));
    parts.extend(resource.power.map(|power| power.to_string()));
    parts.extend(resource.addresses.iter().cloned());
    parts.join(", ")
}

fn failure(failure: &Failure) -> String {
    let step = failure.step.as_ref().map(|step| format!(" (step: {step})")).unwrap_or_default();
    let task = failure.task.as_ref().map(|task| format!(" (task: {task})")).unwrap_or_default();
    format!("{}: {}{step}{task}", failure.code, failure.message.trim_end())
}

fn reason(reason: Option<String>) -> String {
    reason.map(|reason| format!(": {}", printable(&reason))).unwrap_or_default()
}

fn value(value: &Value) -> String {
    match value {
        Value::Null => "(unset)".into(),
        Value::String(text) if !text.is_empty() => printable(text),
        other => other.to_string(),
    }
}

fn flatten(path: String, state: &Value, fields: &mut Vec<(String, String)>) {
    match state {
        Value::Object(map) => {
            for (name, inner) in map {
                flatten(if path.is_empty() { name.clone() } else { format!("{path}.{name}") }, inner, fields);
            }
        }
        Value::Null => {}
        leaf => fields.push((path, value(leaf))),
    }
}
