//! How far each schedule has come. `schedule.lua` says what the fields mean.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_schemas::api::{Firing, ScheduleView};

use crate::{
    config::Outline,
    store::{
        client::Store,
        error::Error,
        script::{Request, Script},
        time::Millis,
    },
};

/// Workers look at each of their schedules at least this often.
pub const LONGEST_GAP: Duration = Duration::from_secs(30);
/// One that no worker has is still shown, and can be overdue, in case that its workers have died.
const SHOWN_FOR: Duration = Duration::from_secs(2 * 24 * 3600);

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum ScheduleVerb<'a> {
    List,
    Look {
        outline: &'a Outline,
        catch_up: u64,
    },
    /// This and `Begin` do nothing unless `fired` is still so.
    Miss {
        fired: Millis,
        due: Millis,
        up_to: Millis,
    },
    Begin {
        fired: Millis,
        due: Millis,
        batch: &'a str,
    },
    Hold {
        token: Uuid,
        lease: u64,
        error: Option<&'a str>,
    },
    Finish {
        token: Uuid,
        error: Option<&'a str>,
    },
}

#[derive(Serialize)]
struct ScheduleRequest<'a> {
    name: &'a str,
    #[serde(flatten)]
    verb: ScheduleVerb<'a>,
}

impl Request for ScheduleRequest<'_> {
    const SCRIPT: Script = Script::Schedule;
    type Reply = BTreeMap<String, ScheduleState>;
}

#[derive(Deserialize)]
pub struct ScheduleState {
    outline: Option<Outline>,
    since: Millis,
    seen: Millis,
    pub fired: Millis,
    pub last: Option<LastFiring>,
    succeeded: Option<Millis>,
    missed: Option<Millis>,
}

#[derive(Deserialize)]
pub struct LastFiring {
    pub due: Millis,
    pub batch: String,
    pub state: String,
    pub error: Option<String>,
    pub token: Option<Uuid>,
}

impl Store {
    /// The schedule afterwards, and the time on Redis's clock.
    pub async fn schedule(
        &self,
        name: &str,
        verb: ScheduleVerb<'_>,
    ) -> Result<(ScheduleState, Timestamp), Error> {
        let mut ran = self.run(&ScheduleRequest { name, verb }, &[]).await?;
        let state =
            ran.reply.remove(name).ok_or(Error::Unusable("a schedule came without its state".into()))?;
        Ok((state, ran.now.timestamp()))
    }

    pub async fn schedules(&self) -> Result<Vec<ScheduleView>, Error> {
        let ran = self.run(&ScheduleRequest { name: "", verb: ScheduleVerb::List }, &[]).await?;
        let shown = ran.reply.into_iter().filter(|(_, state)| state.seen.until(ran.now) < SHOWN_FOR);
        Ok(shown.filter_map(|(name, state)| view(name, state, ran.now)).collect())
    }
}

fn view(name: String, state: ScheduleState, now: Millis) -> Option<ScheduleView> {
    let outline = state.outline?;
    let timetable = outline.timetable().ok();
    let after = |time: Millis| timetable.as_ref()?.after(time.timestamp());
    let firing =
        |LastFiring { due, batch, state, error, .. }| Firing { due_at: due.timestamp(), batch, state, error };
    Some(ScheduleView {
        name,
        served: state.seen.until(now) < 3 * LONGEST_GAP,
        last: state.last.map(firing),
        next_at: after(state.fired),
        succeeded_at: state.succeeded.map(Millis::timestamp),
        missed_at: state.missed.map(Millis::timestamp),
        overdue_at: after(state.since.max(state.succeeded.unwrap_or(state.since)))
            .and_then(|due| due.checked_add(outline.alert_after.0).ok()),
        cron: outline.cron,
        time_zone: outline.time_zone,
        each: outline.each,
        target: outline.target,
    })
}
