//! A `[clients.<name>]` table: how a client is recognised, and what it may do.

use std::{collections::BTreeMap, num::NonZeroU32};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::{Action, FieldPath, Owner, Problem, TargetName};

use super::{
    profile::unordered,
    values::{Scope, TableName, count},
};

/// The name of the worker's own user and of root, when no clients are configured.
pub const LOCAL: &str = "local";
/// In hexadecimal this is 64 bits, which cannot be guessed over a network.
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// There may be several, so that a token can be rotated without a gap.
    pub token: Option<OneOrMany<Secret>>,
    pub amqp_user: Option<String>,
    pub targets: Scope<TargetName>,
    #[serde(default = "Scope::nothing")]
    pub actions: Scope<Action>,
    /// With these, each of its jobs and requests is for one owner.
    pub owners: Option<Scope<Owner>>,
    #[serde(default = "Scope::every")]
    pub fields: Scope<FieldPath>,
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
            owners: None,
            fields: Scope::Every,
            operator: true,
            max_requests: default_max_requests(),
        }
    }

    /// What workers compare. `max_requests` is each one's own.
    pub(super) fn shared(&self) -> Value {
        json!({
            "has_token": self.token.is_some(),
            "amqp_user": self.amqp_user,
            "targets": unordered(self.targets.names()),
            "actions": unordered(self.actions.names()),
            "owners": self.owners.as_ref().map(|owners| unordered(owners.names())),
            "fields": unordered(self.fields.names()),
            "operator": self.operator,
        })
    }

    /// Each token as it is now, or why it cannot be used. A token's file may change at any time.
    pub fn tokens(&self) -> impl Iterator<Item = Result<SecretString, Problem>> {
        self.token.iter().flat_map(|tokens| &tokens.0).flat_map(read_tokens)
    }
}

/// One a line. A line that begins with `#` is a comment, or a token that was commented out would still let in.
fn read_tokens(secret: &Secret) -> Vec<Result<SecretString, Problem>> {
    let text = match secret.read() {
        Ok(text) => text,
        Err(error) => return vec![Err(Problem::at("token", error))],
    };
    let lines = text.expose_secret().split(['\n', '\r']).map(str::trim);
    let tokens: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(usable).collect();
    if tokens.is_empty() {
        return vec![Err(Problem::at(
            "token",
            format_args!(
                "must have at least {SHORTEST_TOKEN} characters, on a line that does not begin with `#`"
            ),
        ))];
    }
    tokens
}

fn usable(text: &str) -> Result<SecretString, Problem> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Problem::at("token", "must be printable ASCII with no spaces, to fit a header"));
    }
    if text.len() < SHORTEST_TOKEN {
        let advice = "make one with `openssl rand -hex 32`";
        return Err(Problem::at(
            "token",
            format_args!("must have at least {SHORTEST_TOKEN} characters; {advice}"),
        ));
    }
    Ok(text.into())
}

/// Checks that each client has a usable credential, and that no two clients share one.
pub(super) fn validate(clients: &BTreeMap<TableName, Client>) -> Result<(), Problem> {
    let mut owners = BTreeMap::new();
    for (name, client) in clients {
        let refuse = |problem: Problem| Err(problem.within(name).within("clients"));
        if name.as_str() == LOCAL {
            return refuse(Problem::new("this name stands for callers of a worker that has no clients"));
        }
        let tokens = match client.tokens().collect::<Result<Vec<_>, _>>() {
            Ok(tokens) => tokens,
            Err(problem) => return refuse(problem),
        };
        let tokens = tokens.iter().map(|token| ("token", token.expose_secret().to_owned()));
        let credentials: Vec<_> =
            tokens.chain(client.amqp_user.clone().map(|user| ("amqp_user", user))).collect();
        if credentials.is_empty() {
            return refuse(Problem::new("give a `token`, an `amqp_user` or both"));
        }
        for (field, text) in credentials {
            if text.is_empty() {
                return refuse(Problem::at(field, "must not be empty"));
            }
            if let Some(other) = owners.insert((field, text), name).filter(|other| *other != name) {
                return refuse(Problem::at(field, format_args!("client `{other}` has the same one")));
            }
        }
    }
    Ok(())
}
