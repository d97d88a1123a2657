//! A `[schedules.<name>]` table.

use std::path::{Path, PathBuf};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_engine::Subject;
use vmjobs_plumbing::fleet::{Fleet, Templates};
use vmjobs_schemas::{Job, Period, Problem, Selector};

use super::Target;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    cron: String,
    time_zone: String,
    pub each: Selector,
    job_file: PathBuf,
    #[serde(default = "Schedule::default_catch_up")]
    pub catch_up: Period,
    #[serde(default = "Schedule::default_alert_after")]
    alert_after: Period,
    /// What that file held when the worker started.
    #[serde(skip)]
    pub templates: Option<Templates>,
}

/// What Redis keeps of a schedule's settings, so that any worker can show it. It is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub cron: String,
    pub time_zone: String,
    pub each: String,
    pub target: String,
    pub alert_after: Period,
}

/// A cron expression on the clock of a time zone.
pub struct Timetable(Cron, TimeZone);

impl Schedule {
    const fn default_catch_up() -> Period {
        Period::from_secs(3600)
    }

    const fn default_alert_after() -> Period {
        Period::from_secs(6 * 3600)
    }

    pub fn outline(&self) -> Outline {
        Outline {
            cron: self.cron.clone(),
            time_zone: self.time_zone.clone(),
            each: self.each.to_string(),
            target: self.each.target.to_string(),
            alert_after: self.alert_after,
        }
    }

    /// What workers compare.
    pub(super) fn shared(&self) -> Value {
        let jobs: Vec<_> = self.templates.iter().flat_map(Templates::jobs).map(Job::digest).collect();
        json!({"outline": self.outline(), "catch_up": self.catch_up, "jobs": jobs})
    }

    /// Checks the settings, and reads `job_file`, which is relative to `folder`.
    pub(super) fn load(
        &mut self,
        folder: &Path,
        target: Option<&Target>,
        retention: Period,
    ) -> Result<(), Problem> {
        let target = target.ok_or_else(|| Problem::at("each", "this worker has no such target"))?;
        if self.outline().timetable()?.after(Timestamp::now()).is_none() {
            return Err(Problem::at("cron", "it never fires"));
        }
        if !(Period::from_secs(1)..=Period::from_secs(7 * 24 * 3600).min(retention)).contains(&self.catch_up)
        {
            return Err(Problem::at("catch_up", "must be between 1s and 7d, and no longer than `retention`"));
        }
        let (support, batch) = (target.driver.support(), "each firing has its own".parse()?);
        let fleet = Fleet {
            selector: &self.each,
            are_pools: support.subject == Subject::Pool,
            batch: Some(&batch),
            dry_run: false,
        };
        let refuse = |cause: String| Problem::at("job_file", cause);
        let templates =
            Templates::read(&[folder.join(&self.job_file)], &fleet).map_err(|all| refuse(all.join("; ")))?;
        for job in templates.jobs() {
            support.admits(job).map_err(|failure| refuse(failure.message))?;
            if job.owner.is_some() || job.not_before.or(job.expires_at).is_some() {
                return Err(refuse("a scheduled job has no `owner`, `not_before` or `expires_at`".into()));
            }
        }
        self.templates = Some(templates);
        Ok(())
    }
}

impl Outline {
    pub fn timetable(&self) -> Result<Timetable, Problem> {
        // An hour that comes twice has its fixed times once.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(&self.cron).map_err(|error| Problem::at("cron", error))?;
        let unknown = |_| Problem::at("time_zone", "expected a time zone such as Europe/Berlin");
        Ok(Timetable(cron, TimeZone::get(&self.time_zone).map_err(unknown)?))
    }
}

impl Timetable {
    /// The first firing that is due after this time.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.1.clone());
        Some(self.0.find_next_occurrence(&second, false).ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    #[test]
    fn a_fixed_time_comes_once_through_both_changes_of_the_clock_whenever_one_looks() {
        let (spring, autumn) = ("2027-03-27T22:00:00Z", "2027-10-30T22:00:00Z");
        for (cron, from, due) in [
            ("30 2 * * *", spring, vec!["01:00"]),
            ("0 2,3 * * *", spring, vec!["01:00"]),
            ("30 2 * * *", autumn, vec!["00:30"]),
            ("0 2,3 * * *", autumn, vec!["00:00", "02:00"]),
            ("30 * * * *", autumn, vec!["22:30", "23:30", "00:30", "01:30", "02:30", "03:30"]),
        ] {
            let (cron, time_zone, alert_after) = (cron.into(), "Europe/Berlin".into(), Period::from_secs(0));
            let outline =
                Outline { cron, time_zone, each: String::new(), target: String::new(), alert_after };
            let (timetable, from) = (outline.timetable().unwrap(), from.parse::<Timestamp>().unwrap());
            let looks = (0..6 * 60).map(|minute| from + minute.minutes() + 1.millisecond());
            let mut found: Vec<_> =
                looks.filter_map(|time| timetable.after(time)).filter(|it| *it <= from + 6.hours()).collect();
            found.dedup();
            assert_eq!(
                found.iter().map(|it| it.strftime("%H:%M").to_string()).collect::<Vec<_>>(),
                due,
                "{outline:?}"
            );
        }
    }
}
