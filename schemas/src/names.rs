//! Names that end up in Redis keys, routing keys and logs, checked once at the door.

use std::{fmt, ops::Deref, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        $(#[$doc])*
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Problem;

            fn try_from(text: String) -> Result<Self, Problem> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = Problem;

            fn from_str(text: &str) -> Result<Self, Problem> {
                text.to_owned().try_into()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

pub(crate) use name;

name! {
    /// An idempotency key: up to 255 bytes of printable text.
    Key, printable
}
name! {
    /// A VM's name or native id, or a pool as `cluster/name`: up to 255 bytes of printable text.
    #[schemars(extend("type" = ["string", "integer"]))]
    Name, printable
}
name! {
    /// The name of a batch: up to 255 bytes of printable text.
    BatchId, printable
}
name! {
    /// Whose a VM is, as the value of its target's `owner_label`: up to 255 bytes of printable text.
    #[schemars(extend("type" = ["string", "integer"]))]
    Owner, printable
}
name! {
    /// A target in the workers' configuration: up to 64 letters, digits, `-` or `_`.
    TargetName, word
}
name! {
    /// The prefix of one installation's exchanges, queues and Redis keys.
    Namespace, word
}

fn printable(text: &str) -> Result<(), Problem> {
    let cause = if text.is_empty() {
        "must not be empty"
    } else if text.len() > 255 {
        "is longer than 255 bytes"
    } else if text.chars().any(char::is_control) {
        "must not hold control characters or line breaks"
    } else if text.trim() != text {
        "must not start or end with a space"
    } else if matches!(text, "." | "..") {
        "must not be only dots, which no URL can address"
    } else {
        return Ok(());
    };
    Err(Problem::new(cause))
}

/// One word of a routing key, and one part of a Redis key: so no `.` and no `:`.
fn word(text: &str) -> Result<(), Problem> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=64).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(());
    }
    Err(Problem::new("must be 1 to 64 letters, digits, `-` or `_`"))
}

impl Key {
    /// A key that nobody has used.
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("vmjobs".into())
    }
}

impl Namespace {
    /// The exchange that jobs are published to.
    pub fn jobs(&self) -> String {
        format!("{self}.jobs")
    }

    /// The topic exchange that carries events.
    pub fn events(&self) -> String {
        format!("{self}.events")
    }

    /// The topic exchange that carries `job.step` events, which no subscriber of [`Self::events`] expects.
    pub fn steps(&self) -> String {
        format!("{self}.steps")
    }

    /// The exchange on which to bind a routing pattern: [`Self::steps`] if it begins with `job.step.`.
    pub fn exchange_for(&self, pattern: &str) -> String {
        if pattern.starts_with("job.step.") { self.steps() } else { self.events() }
    }

    /// The topic exchange that carries one client's results. Its queues' names begin with this and a dot.
    pub fn client(&self, client: &str) -> String {
        format!("{self}.client.{client}")
    }

    /// The queue that keeps every result.
    pub fn results(&self) -> String {
        format!("{self}.results")
    }

    /// The queue of messages that could not be read as jobs.
    pub fn dead(&self) -> String {
        format!("{self}.dead")
    }

    /// The queue where jobs wait to be admitted.
    pub fn intake(&self) -> String {
        format!("{self}.intake")
    }

    /// The queue that holds a copy of each admitted job.
    pub fn hold(&self) -> String {
        format!("{self}.hold")
    }

    /// The queue where held copies come round to be checked.
    pub fn audit(&self) -> String {
        format!("{self}.audit")
    }

    /// The queue that keeps the latest results for a Redis that forgets them.
    pub fn ledger(&self) -> String {
        format!("{self}.ledger")
    }

    /// The queue that says how far Redis was last seen to have got.
    pub fn marks(&self) -> String {
        format!("{self}.marks")
    }

    /// The queue whose active consumer has the turn to compare Redis with the broker.
    pub fn checking(&self) -> String {
        format!("{self}.checking")
    }

    /// An empty queue whose existence says that Redis has been set up before.
    pub fn epoch(&self) -> String {
        format!("{self}.epoch")
    }
}
