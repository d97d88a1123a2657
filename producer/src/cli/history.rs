use jiff::Timestamp;
use vmjobs::{http::Client, render};
use vmjobs_schemas::api::{History, HistoryEntry};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    selection,
    vm::Subject,
};

#[derive(clap::Args)]
pub struct Options {
    /// The VM, by name or id
    #[arg(value_name = "TARGET/VM")]
    subject: Subject,
    /// Only what has happened since this time, or this long ago: 2026-03-01T12:00:00Z or 30d
    #[arg(long, value_name = "TIME", value_parser = selection::time_or_age)]
    since: Option<Timestamp>,
    /// An earlier VM of this name, by the `resource.uid` of any of its results
    #[arg(long)]
    uid: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Options { subject, since, uid, format }: &Options, api: &Client) -> Result<Exit, Failure> {
    let query =
        [("since", since.map(|time| time.to_string())), ("uid", uid.clone()), ("limit", Some("1000".into()))];
    let history: History =
        api.get(&["targets", &subject.target, "vms", &subject.name, "history"], &query).await?;
    if format.json {
        output::answer(output::json(&history))?;
        return Ok(Exit::Success);
    }
    history.entries.iter().rev().try_for_each(|entry| output::answer(describe(entry)))?;
    if history.entries.is_empty() {
        output::note("no history");
    }
    if let Some(state) = history.state.filter(|_| history.deleted || history.missing) {
        let fate = if history.deleted { "is gone" } else { "has been renamed or deleted outside vmjobs" };
        output::answer(format_args!("the VM {fate}; it was last seen as:{}", render::state(&state)))?;
    }
    Ok(Exit::Success)
}

fn describe(entry: &HistoryEntry) -> String {
    let labelled = |label: &str, text: Option<&str>| text.map(|text| format!("{label}{text}"));
    let parts = [
        Some(format!("{:.0}", entry.at)),
        entry.outside.then(|| "changed outside vmjobs".into()),
        (!entry.outside && entry.action.is_none())
            .then(|| "found changed, by a job or outside vmjobs".into()),
        entry.action.as_ref().zip(entry.status).map(|(action, status)| format!("{action} {status}")),
        labelled("by ", entry.client.as_deref()),
        labelled("asked by ", entry.actor.as_deref()),
        labelled("key ", entry.key.as_deref()),
    ];
    let changes =
        entry.changes.iter().map(|change| format!("  {}  {}", change.path, render::before_and_after(change)));
    let lines = [parts.into_iter().flatten().collect::<Vec<_>>().join("  ")].into_iter().chain(changes);
    let lines = lines.chain(entry.omitted.map(|count| format!("  and {count} more")));
    lines.map(|line| render::printable(&line)).collect::<Vec<_>>().join("\n")
}
