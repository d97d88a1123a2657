//! Server-sent events, as a stream that repairs itself.

use std::{collections::VecDeque, time::Duration};

use futures::{
    future,
    stream::{self, BoxStream},
};
use reqwest::{Method, RequestBuilder, Response};

use super::{Client, Error, attempt::Resend};
use crate::Notice;

/// Keeps a server that ends every stream at once from being asked in a tight loop.
const PAUSE: Duration = Duration::from_millis(250);

struct Listener {
    client: Client,
    filters: Vec<(String, String)>,
    response: Response,
    unread: VecDeque<u8>,
}

impl Client {
    /// Follows the events that fit the filters of `GET /v1/events`, such as `("target", "lab")`, from when this returns.
    ///
    /// The stream never ends. It yields an error each time patience runs out, and tries afresh when polled again.
    pub async fn subscribe(
        &self,
        filters: &[(&str, impl ToString)],
    ) -> Result<BoxStream<'static, Result<Notice, Error>>, Error> {
        let filters: Vec<_> =
            filters.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let response = self.listen(&filters).await?;
        let listener = Listener { client: self.clone(), filters, response, unread: VecDeque::new() };
        Ok(Box::pin(stream::unfold(listener, |mut listener| async {
            Some((listener.next().await, listener))
        })))
    }

    async fn listen(&self, filters: &[(String, String)]) -> Result<Response, Error> {
        let complete = |request: RequestBuilder| request.query(filters);
        self.call((Method::GET, &["events"]), Resend::Always, complete, future::ok).await
    }
}

impl Listener {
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
        self.response = self.client.listen(&self.filters).await?;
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
