//! Waiting for a condition, never for a guessed time.

use std::time::Duration;

/// Far longer than anything takes, even on a busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until `condition` gives a value.
pub async fn until<T>(what: &str, condition: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, poll(condition)).await
}

/// Like [`until`], for a caller that sets its own limit.
pub async fn poll<T>(mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        if let Some(value) = condition().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Asks until `condition` holds.
pub async fn until_true(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    until(what, async || condition().await.then_some(())).await;
}

/// Fails the test, rather than hang it, if `future` never ends.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
