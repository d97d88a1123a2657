//! Why the store gave no answer.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The script may or may not have run.
    #[error(transparent)]
    Redis(#[from] redis::RedisError),
    /// The script may or may not have run.
    #[error("Redis: {0}")]
    Unusable(String),
    /// No connection could be made, so nothing was sent.
    #[error("Redis: {0}")]
    Unreachable(String),
    #[error("Redis has not been set up for this namespace, or has lost its data")]
    NoEpoch,
    #[error("Redis has restarted, failed over or lost writes, and has yet to be checked against RabbitMQ")]
    Unchecked,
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

impl Error {
    /// The message, for use inside another that has named Redis already.
    pub fn reason(&self) -> String {
        self.to_string().trim_start_matches("Redis: ").into()
    }

    /// One error for the failures of several servers, which is [`Self::Unreachable`] if any of them is.
    pub(super) fn all_of(summary: &str, failures: impl IntoIterator<Item = Self>) -> Self {
        let failures: Vec<_> = failures.into_iter().collect();
        let reason =
            format!("{summary}: {}", failures.iter().map(Self::reason).collect::<Vec<_>>().join("; "));
        if failures.iter().any(|failure| matches!(failure, Self::Unreachable(_))) {
            Self::Unreachable(reason)
        } else {
            Self::Unusable(reason)
        }
    }
}
