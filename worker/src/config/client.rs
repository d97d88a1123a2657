//! A `[clients.<name>]` table: how a client is recognised, and what it may do.

use std::{collections::BTreeMap, fmt::Display, num::NonZeroU32};

use secrecy::ExposeSecret;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::{Action, Problem, TargetName};

use super::{Word, count};

/// Whoever calls a worker that has no clients, from its own machine.
pub const LOCAL: &str = "local";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Several, while one replaces another.
    pub token: Option<OneOrMany<Secret>>,
    pub amqp_user: Option<String>,
    pub targets: Scope<TargetName>,
    #[serde(default = "Scope::nothing")]
    pub actions: Scope<Action>,
    #[serde(default)]
    pub operator: bool,
    #[serde(default = "default_max_requests")]
    pub max_requests: NonZeroU32,
}

const fn default_max_requests() -> NonZeroU32 {
    count(1000)
}

impl Client {
    pub fn local() -> Self {
        Self {
            token: None,
            amqp_user: None,
            targets: Scope::Every,
            actions: Scope::Every,
            operator: true,
            max_requests: default_max_requests(),
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.token.iter().flat_map(|tokens| &tokens.0)
    }
}

/// No credential may fit two clients.
pub(super) fn validate(clients: &BTreeMap<Word, Client>) -> Result<(), Problem> {
    let mut owners = BTreeMap::new();
    for (name, client) in clients {
        let refuse = |problem: Problem| Err(problem.within(name).within("clients"));
        if name.as_str() == LOCAL {
            return refuse(Problem::new("this name stands for callers of a worker that has no clients"));
        }
        let tokens = client.tokens().filter_map(|token| token.read().ok());
        let tokens = tokens.map(|token| ("token", token.expose_secret().to_owned()));
        let credentials: Vec<_> =
            tokens.chain(client.amqp_user.clone().map(|user| ("amqp_user", user))).collect();
        if credentials.is_empty() {
            return refuse(Problem::new("give a `token`, an `amqp_user` or both"));
        }
        for (field, text) in credentials {
            if text.is_empty() {
                return refuse(Problem::at(field, "must not be empty"));
            }
            if field == "token" && !text.bytes().all(|byte| byte.is_ascii_graphic()) {
                return refuse(Problem::at(field, "must be printable ASCII with no spaces, to fit a header"));
            }
            if let Some(other) = owners.insert((field, text), name).filter(|other| *other != name) {
                return refuse(Problem::at(field, format_args!("client `{other}` has the same one")));
            }
        }
    }
    Ok(())
}

/// A list in which `*` stands for every value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope<T> {
    Every,
    Only(Vec<T>),
}

impl<T: Display> Scope<T> {
    pub(super) fn every() -> Self {
        Self::Every
    }

    fn nothing() -> Self {
        Self::Only(Vec::new())
    }

    /// `None` is every value.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Every => None,
            Self::Only(values) => Some(values.iter().map(ToString::to_string).collect()),
        }
    }

    pub fn includes(&self, name: &str) -> bool {
        match self {
            Self::Every => true,
            Self::Only(values) => values.iter().any(|value| value.to_string() == name),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Scope<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Vec::<String>::deserialize(deserializer)?;
        let named = written.iter().filter(|name| *name != "*");
        let values = named.map(|name| vmjobs_schemas::from_value(&Value::from(name.as_str())));
        let values: Vec<T> = values.collect::<Result<_, _>>().map_err(serde::de::Error::custom)?;
        Ok(if values.len() < written.len() { Self::Every } else { Self::Only(values) })
    }
}
