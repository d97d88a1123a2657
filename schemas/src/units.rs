//! Sizes, rates and lengths of time, which always carry a unit.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Problem, problem::excerpt};

/// An amount of memory or storage, such as `8GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Size(u64);

const UNITS: [(&str, u64); 6] =
    [("PiB", 1 << 50), ("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

impl Size {
    /// So many bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// So many mebibytes.
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }

    /// So many gibibytes.
    pub const fn from_gib(gib: u64) -> Self {
        Self(gib.saturating_mul(1 << 30))
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// The size in mebibytes, unless that would need rounding.
    pub fn whole_mib(self) -> Option<u64> {
        self.0.is_multiple_of(1 << 20).then_some(self.0 >> 20)
    }

    /// The size in gibibytes, unless that would need rounding.
    pub fn whole_gib(self) -> Option<u64> {
        self.0.is_multiple_of(1 << 30).then_some(self.0 >> 30)
    }
}

impl FromStr for Size {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let number = text.trim_end_matches(char::is_alphabetic);
        let (number, unit) = (number.trim_end(), text[number.len()..].to_lowercase());
        let shown = excerpt(text);
        let cause = match (text.parse::<bytesize::ByteSize>(), unit.chars().next()) {
            (_, None) if number.parse::<f64>().is_ok() => {
                format!("`{shown}` has no unit; write a size such as {shown}MiB or {shown}GiB")
            }
            // Hypervisors write `8G` for 8 GiB, and everybody else means 7.45 GiB by it.
            (Ok(_), Some(prefix)) if unit != "b" && !unit.contains('i') => {
                let prefix = prefix.to_ascii_uppercase();
                format!("`{shown}` could be decimal or binary; write {number}{prefix}iB")
            }
            (Ok(size), _) if size.as_u64() <= 1 << 60 => return Ok(Self(size.as_u64())),
            (Ok(_), _) => format!("`{shown}` is too large"),
            (Err(_), _) => format!("`{shown}` is not a size such as 512MiB or 1.5GiB"),
        };
        Err(Problem::new(cause))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, bytes): &(&str, u64)| self.0 >= *bytes && self.0.is_multiple_of(*bytes);
        let (unit, bytes) = UNITS.into_iter().find(exact).unwrap_or(("B", 1));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A size with a binary unit, such as `8GiB`, `8 GiB` or `8Gi`.",
            "type": "string",
            "pattern": r"^\s*[0-9.]+\s*([KkMmGgTtPp][Ii][Bb]?|[Bb])\s*$",
        })
    }
}

/// How fast data may flow, such as `200MiB/s` or `1Gbit/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Rate(u64);

/// In bytes. A rate is shown in the first that divides it.
const RATE_UNITS: [(&str, u64); 7] = [
    ("GiB/s", 1 << 30),
    ("MiB/s", 1 << 20),
    ("Gbit/s", 125_000_000),
    ("Mbit/s", 125_000),
    ("KiB/s", 1 << 10),
    ("kbit/s", 125),
    ("B/s", 1),
];

impl Rate {
    /// So many bytes a second.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The bytes in a second.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        // `MB/s` and `Mb/s` are not taken: people and hypervisors disagree on each.
        let unit = unit.trim().replace("bps", "bit/s").replace("Kbit", "kbit");
        let bytes = RATE_UNITS.iter().find(|(name, _)| *name == unit).map(|(_, bytes)| *bytes as f64);
        match number.trim().parse::<f64>().ok().zip(bytes).map(|(number, bytes)| (number * bytes).round()) {
            Some(bytes) if (1.0..=1e15).contains(&bytes) => Ok(Self(bytes as u64)),
            Some(_) => Err(Problem::new("is out of range; `null` is no limit")),
            None => Err(Problem::new(format_args!(
                "`{}` is not a rate such as 200MiB/s or 100Mbit/s",
                excerpt(text)
            ))),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, bytes) =
            RATE_UNITS.into_iter().find(|(_, bytes)| self.0.is_multiple_of(*bytes)).unwrap_or(("B/s", 1));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

impl JsonSchema for Rate {
    fn schema_name() -> Cow<'static, str> {
        "Rate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Bytes or bits a second, such as `200MiB/s`, `100Mbit/s` or `1Gbps`.",
            "type": "string",
            "pattern": r"^\s*[0-9.]+\s*(([KMG]i)?B/s|[kKMG](bit/s|bps))\s*$",
        })
    }
}

/// A length of time, such as `90s`, `5m` or `7d`. A day is 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Period(pub Duration);

impl Period {
    /// Far enough for any use, and near enough that adding it to a clock cannot overflow.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    /// So many seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let length = text
            .trim()
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from);
        match length {
            Ok(length) if length <= Self::LONGEST => Ok(Self(length)),
            Ok(_) => Err(Problem::new("must be at most ten years")),
            Err(_) => Err(Problem::new(format_args!(
                "`{}` is not a length of time with a unit, such as 90s, 5m or 7d",
                excerpt(text)
            ))),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A length of time, such as `90s`, `5m` or `7d`.", "type": "string"})
    }
}
