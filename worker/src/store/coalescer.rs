//! Sends many requests in one script, so that they share the cost of starting it and of syncing its writes.
//!
//! Nothing waits for company: a script takes whatever came while the last one ran, in order. The script's
//! argument is the list of requests, each with one text, and its reply is the list of their replies.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{error::Error, runner::Runner, script::Script};

/// A script of this size keeps Redis from others for a few milliseconds.
const MOST_REQUESTS: usize = 128;
const MOST_BYTES: usize = 4 << 20;

pub struct Coalescer(mpsc::UnboundedSender<Pending>);

struct Pending {
    request: String,
    text: String,
    reply: oneshot::Sender<Result<Value, Error>>,
}

impl Coalescer {
    pub fn new(runner: Arc<Runner>, script: Script) -> Self {
        let (sender, pending) = mpsc::unbounded_channel();
        tokio::spawn(send_all(runner, script, pending));
        Self(sender)
    }

    pub async fn send(&self, request: String, text: String) -> Result<Value, Error> {
        let (reply, replied) = oneshot::channel();
        let _else_the_reply_is_dropped = self.0.send(Pending { request, text, reply });
        replied.await.map_err(|_| Error::Unusable("a request got no reply".into()))?
    }
}

async fn send_all(runner: Arc<Runner>, script: Script, mut pending: mpsc::UnboundedReceiver<Pending>) {
    while let Some(first) = pending.recv().await {
        let mut bytes = first.request.len() + first.text.len();
        let (mut requests, mut texts, mut senders) = (first.request, vec![first.text], vec![first.reply]);
        while senders.len() < MOST_REQUESTS
            && bytes < MOST_BYTES
            && let Ok(next) = pending.try_recv()
        {
            bytes += next.request.len() + next.text.len();
            requests.extend([",", &next.request]);
            texts.push(next.text);
            senders.push(next.reply);
        }
        let replies = match runner.run::<Vec<Value>>(script, &format!("[{requests}]"), &texts).await {
            Ok(envelope) => envelope.reply.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); senders.len()],
        };
        for (sender, reply) in senders.into_iter().zip(replies) {
            let _unless_it_has_left = sender.send(reply);
        }
    }
}
