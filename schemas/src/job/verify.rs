//! How a job tells that its guest is well, and what it does when it fails.

use std::{borrow::Cow, fmt, num::NonZeroU16, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Action, Job};
use crate::{Period, Problem, spec::WantedPower, spelling::display_as_serialized};

/// Some checks, or `false` for none. `true` stands for `{agent: true}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verify {
    /// Not even the agent is asked, as it would be in a batch.
    Off,
    /// The guest must pass all of these.
    With(Checks),
}

/// What a guest that was healthy before the job must do again after it.
#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    /// Its guest agent answers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub agent: bool,
    /// It takes a connection on this port.
    pub tcp: Option<NonZeroU16>,
    /// It answers a GET with a 2xx.
    pub http: Option<HttpCheck>,
    /// How long it gets to become healthy. By default `5m`.
    pub timeout: Option<Period>,
    /// How long it must then stay so. By default no time.
    pub soak: Option<Period>,
}

/// A plain HTTP request to the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpCheck {
    /// By default 80.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<NonZeroU16>,
    /// By default `/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// What a job that fails does about what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnFailure {
    /// Put back what it changed, and verify the guest again.
    Revert,
    /// Delete the VM that it made, also if it is cancelled.
    Delete,
}

display_as_serialized!(OnFailure);

impl Checks {
    /// Only the agent, with the default times.
    pub const AGENT: Self = Self { agent: true, tcp: None, http: None, timeout: None, soak: None };

    /// `timeout`, or its default.
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(300), |timeout| timeout.0)
    }

    /// `soak`, or its default.
    pub fn soak(&self) -> Duration {
        self.soak.map_or(Duration::ZERO, |soak| soak.0)
    }

    /// Whether a worker has to connect to the guest.
    pub fn connects(&self) -> bool {
        self.tcp.is_some() || self.http.is_some()
    }

    fn validate(&self) -> Result<(), Problem> {
        let path = self.http.as_ref().and_then(|http| http.path.as_deref()).unwrap_or("/");
        if !self.agent && !self.connects() {
            Err(Problem::new("give `agent: true`, `tcp` or `http`"))
        } else if !path.starts_with('/')
            || path.len() > 1024
            || !path.bytes().all(|byte| byte.is_ascii_graphic())
        {
            Err(Problem::at("http.path", "expected a path such as /healthz, percent-encoded"))
        } else {
            Ok(())
        }
    }
}

impl Job {
    /// The checks that the job names.
    pub fn checks(&self) -> Option<&Checks> {
        match &self.verify {
            Some(Verify::With(checks)) => Some(checks),
            Some(Verify::Off) | None => None,
        }
    }

    pub(super) fn validate_verify(&self) -> Result<(), Problem> {
        let Some(checks) = self.checks() else { return Ok(()) };
        let leaves_no_guest = matches!(self.action, Action::Stop | Action::Pause | Action::Delete)
            || self.vm_spec().power == Some(WantedPower::Stopped);
        if self.pool.is_some() {
            Err(Problem::new("a pool has no guest; use `params.wait_for: ready`"))
        } else if leaves_no_guest || !self.action.writes() {
            Err(Problem::new("only a job that changes a VM and leaves it running can verify its guest"))
        } else {
            checks.validate()
        }
    }

    pub(super) fn validate_on_failure(&self) -> Result<(), Problem> {
        let cause = match (self.on_failure, self.action) {
            (None, _) | (Some(OnFailure::Revert), Action::Update | Action::Ensure) => return Ok(()),
            (Some(OnFailure::Revert), _) => "`revert` goes with `update` and `ensure`",
            _ if self.pool.is_some() => "`delete` is only for a VM",
            _ if !self.vm_spec().attached_disks().is_empty() => {
                "`delete` could destroy a disk that the spec attaches"
            }
            _ if self.may_make_vm() => return Ok(()),
            _ => "`delete` goes with `create`, `clone` and `ensure`",
        };
        Err(Problem::new(cause))
    }
}

impl Serialize for Verify {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => serializer.serialize_bool(false),
            Self::With(checks) => checks.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Verify {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = Verify;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false, or checks such as {tcp: 22}")
            }

            fn visit_bool<E>(self, is_on: bool) -> Result<Verify, E> {
                Ok(if is_on { Verify::With(Checks::AGENT) } else { Verify::Off })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, checks: A) -> Result<Verify, A::Error> {
                Checks::deserialize(de::value::MapAccessDeserializer::new(checks)).map(Verify::With)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

impl JsonSchema for Verify {
    fn schema_name() -> Cow<'static, str> {
        "Verify".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Some checks, or `false` for none. `true` stands for `{agent: true}`.",
            "anyOf": [generator.subschema_for::<Checks>(), {"type": "boolean"}],
        })
    }
}
