//! Why the store gave no answer.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The script may or may not have run.
    #[error(transparent)]
    Redis(#[from] redis::RedisError),
    /// The script may or may not have run.
    #[error("Redis: {0}")]
    Unusable(String),
    #[error("Redis has not been set up for this namespace, or has lost its data")]
    NoEpoch,
    #[error("Redis holds an earlier release's data, which is migrated once that release's workers have gone")]
    EarlierFormat,
    #[error("a later release has migrated the data in Redis, so this one can no longer use it")]
    LaterFormat,
    #[error("Redis has neither an append-only file nor a replica")]
    NotDurable,
    #[error("Redis holds a record that this release cannot read: {0}")]
    Unreadable(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}
