//! Server-sent events, as a stream that repairs itself.

use std::{collections::VecDeque, time::Duration};

use futures::{Stream, stream};
use reqwest::{Method, RequestBuilder, Response};
use vmjobs::{Notice, Status};
use vmjobs_schemas::TargetName;

use super::{Api, Error, Resend};

/// Keeps a server that ends every stream at once from being asked in a tight loop.
const PAUSE: Duration = Duration::from_millis(250);

struct Listener<'a> {
    api: &'a Api,
    query: Vec<(&'static str, String)>,
    response: Response,
    unread: VecDeque<u8>,
}

impl Api {
    /// Events from when this returns. No targets means every one, and so does no statuses.
    pub async fn subscribe<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a TargetName>,
        statuses: &[Status],
    ) -> Result<impl Stream<Item = Result<Notice, Error>>, Error> {
        let targets = targets.into_iter().map(|target| ("target", target.to_string()));
        let query: Vec<_> =
            targets.chain(statuses.iter().map(|status| ("status", status.to_string()))).collect();
        let listener =
            Listener { api: self, response: self.listen(&query).await?, query, unread: VecDeque::new() };
        Ok(stream::unfold(listener, async |mut listener| Some((listener.next().await, listener))))
    }

    async fn listen(&self, query: &[(&str, String)]) -> Result<Response, Error> {
        let complete = |request: RequestBuilder| request.query(query);
        self.call(Method::GET, &["events"], Resend::Harmless, complete, async |response| Ok(response)).await
    }
}

impl Listener<'_> {
    async fn next(&mut self) -> Result<Notice, Error> {
        while let Some(line) = self.line().await {
            match line.strip_prefix(b"data:").map(serde_json::from_slice) {
                Some(Ok(event)) => return Ok(Notice::Event(event)),
                Some(Err(error)) => tracing::warn!("ignored a message that is no event: {error}"),
                None => {}
            }
        }
        tokio::time::sleep(PAUSE).await;
        self.unread.clear();
        self.response = self.api.listen(&self.query).await?;
        Ok(Notice::Reconnected)
    }

    /// `None` once the stream has ended or broken.
    async fn line(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Some(self.unread.drain(..=end).collect());
            }
            self.unread.extend(self.response.chunk().await.ok()??);
        }
    }
}
