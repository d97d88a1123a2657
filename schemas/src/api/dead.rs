//! The dead queue.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The front of the dead queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadList {
    /// Oldest first.
    pub messages: Vec<DeadMessage>,
    /// How many the queue holds.
    pub total: u64,
}

/// A message that could not be read as a job. Its body is not shown, since it may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadMessage {
    /// Names it when it is replayed or deleted.
    pub id: String,
    /// Why it is no job.
    pub reason: String,
    /// When it was set aside.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub time: Option<Timestamp>,
    /// Its length in bytes.
    pub size: u64,
    /// The RabbitMQ user who sent it, if it carried a `user_id`.
    pub user: Option<String>,
}

/// Which dead messages to replay or delete: give `ids` or `all`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// These.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<String>,
    /// Every one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

/// What a replay did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// How many messages went back to intake.
    pub replayed: u64,
}

/// What a deletion did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// How many messages are gone.
    pub deleted: u64,
}
