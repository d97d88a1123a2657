use jiff::Timestamp;
use vmjobs::http::Client;
use vmjobs_schemas::api::{ScheduleList, ScheduleView};

use crate::{
    exit::{Exit, Failure},
    output::Format,
};

pub async fn list(format: Format, api: &Client) -> Result<Exit, Failure> {
    let ScheduleList { schedules } = api.get(&["schedules"], &()).await?;
    format.list(
        "schedules",
        &schedules,
        ["SCHEDULE", "CRON", "LAST BATCH", "STATE", "NEXT", "DETAILS"],
        row,
    )?;
    Ok(Exit::Success)
}

fn row(schedule: &ScheduleView) -> [String; 6] {
    let (last, has_come) = (schedule.last.as_ref(), |time: &Timestamp| *time <= Timestamp::now());
    let missed = schedule.missed_at.filter(|missed| last.is_none_or(|last| last.due_at < *missed));
    let notes = [
        (!schedule.served).then(|| "no worker has it".to_owned()),
        schedule.overdue_at.filter(has_come).map(|since| format!("overdue since {since:.0}")),
        missed.map(|due| format!("missed {due:.0}")),
        last.and_then(|last| last.error.clone()),
    ];
    [
        schedule.name.clone(),
        format!("{} {}", schedule.cron, schedule.time_zone),
        last.map(|last| last.batch.clone()).unwrap_or_default(),
        last.map(|last| last.state.clone()).unwrap_or_default(),
        schedule.next_at.map(|time| format!("{time:.0}")).unwrap_or_default(),
        notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    ]
}
