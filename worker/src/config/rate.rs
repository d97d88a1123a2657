use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use vmjobs_schemas::Period;

/// How often jobs may start: `"10/s"`, `"30/min"`, `"5/10s"`, or a number for each second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Rate {
    /// The time from one start to the next.
    pub interval: Duration,
}

impl TryFrom<Value> for Rate {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let per_second = written.as_f64().map(|count| (count, Duration::from_secs(1)));
        let (count, period) = per_second.or_else(|| count_and_period(written.as_str()?)).unwrap_or_default();
        let interval = Duration::try_from_secs_f64(period.as_secs_f64() / count).ok();
        let interval =
            interval.filter(|interval| !interval.is_zero() && interval.as_secs() <= 366 * 24 * 3600);
        interval
            .map(|interval| Self { interval })
            .ok_or("expected a rate above zero, such as \"10/s\" or \"30/min\"")
    }
}

fn count_and_period(text: &str) -> Option<(f64, Duration)> {
    let (count, period) = text.split_once('/')?;
    let period: Period = period.parse().or_else(|_| format!("1{}", period.trim()).parse()).ok()?;
    Some((count.trim().parse().ok()?, period.0))
}
