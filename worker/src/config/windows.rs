//! Maintenance windows, by the wall clock of a named time zone.

use std::collections::BTreeSet;

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};
use serde::{Deserialize, Deserializer, de::Error};

/// So far ahead that workers can be away for weeks before Redis knows of no more.
const DAYS_AHEAD: usize = 62;

/// A stretch of each of some days. If `to` is not after `from`, it ends on the next day.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The days on which it opens. By default, all.
    #[serde(default)]
    days: Vec<Day>,
    from: Time,
    to: Time,
    #[serde(deserialize_with = "named_zone")]
    time_zone: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

fn named_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(deserializer)?;
    TimeZone::get(&name)
        .map_err(|_| D::Error::custom(format!("`{name}` is not a time zone such as Europe/Berlin")))
}

impl Window {
    /// In words, for workers to compare.
    pub fn describe(&self) -> String {
        let days: BTreeSet<_> = self.days.iter().collect();
        format!("{days:?} {} to {} {}", self.from, self.to, self.time_zone.iana_name().unwrap_or_default())
    }

    fn on(&self, date: Date) -> Option<(Timestamp, Timestamp)> {
        let weekday = date.weekday().to_monday_zero_offset();
        if !self.days.is_empty() && !self.days.iter().any(|day| *day as i8 == weekday) {
            return None;
        }
        let last_day = if self.to <= self.from { date.tomorrow().ok()? } else { date };
        let (opens, closes) = (self.moment(date, self.from)?, self.moment(last_day, self.to)?);
        (opens < closes).then_some((opens, closes))
    }

    /// The first moment at which the wall clock shows this time or a later one.
    fn moment(&self, date: Date, time: Time) -> Option<Timestamp> {
        let wanted = date.to_datetime(time);
        let earlier = self.time_zone.to_ambiguous_timestamp(wanted).earlier().ok()?;
        if self.time_zone.to_datetime(earlier) == wanted {
            return Some(earlier);
        }
        // The clocks skip this time when summer time begins.
        self.time_zone.following(earlier).next().map(|change| change.timestamp())
    }
}

/// The windows that have not closed by `now`, in order of opening.
pub fn coming(windows: &[Window], now: Timestamp) -> Vec<(Timestamp, Timestamp)> {
    let mut coming: Vec<_> = windows
        .iter()
        .flat_map(|window| {
            let yesterday = window.time_zone.to_datetime(now).date().saturating_sub(1.day());
            yesterday.series(1.day()).take(DAYS_AHEAD).filter_map(|date| window.on(date))
        })
        .filter(|(_, closes)| *closes > now)
        .collect();
    coming.sort();
    coming
}
