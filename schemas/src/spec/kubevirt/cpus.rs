use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;
use serde_with::SerializeDisplay;

use crate::Problem;

/// An amount of processor time: `2`, `1.5` or `500m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, Deserialize)]
#[serde(try_from = "Value")]
pub struct Cpus {
    /// In thousandths of a CPU.
    pub millis: u32,
}

impl TryFrom<Value> for Cpus {
    type Error = Problem;

    fn try_from(value: Value) -> Result<Self, Problem> {
        let millis = match value.as_str().map(str::trim) {
            None => value.as_f64().map(|cpus| cpus * 1000.0),
            Some(text) => match text.strip_suffix('m') {
                Some(millis) => millis.parse().ok(),
                None => text.parse().ok().map(|cpus: f64| cpus * 1000.0),
            },
        };
        let exact =
            |millis: &f64| (0.0..=4_096_000.0).contains(millis) && (millis - millis.round()).abs() < 1e-6;
        match millis.filter(exact) {
            Some(millis) => Ok(Self { millis: millis.round() as u32 }),
            None => {
                Err(Problem::new("expected up to 4096 CPUs in whole thousandths, such as 2, 1.5 or 500m"))
            }
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.millis % 1000 {
            0 => write!(f, "{}", self.millis / 1000),
            _ => write!(f, "{}m", self.millis),
        }
    }
}

impl JsonSchema for Cpus {
    fn schema_name() -> Cow<'static, str> {
        "Cpus".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "Processor time, such as `2`, `1.5` or `500m`.", "type": ["string", "number"]})
    }
}
