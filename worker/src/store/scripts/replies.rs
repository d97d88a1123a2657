//! Keeping the replies that their queues have yet to take.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script, encode},
    time::millis,
};

#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Verb<'a> {
    Postpone { queues: Vec<&'a str> },
    Take { turn: u64 },
    Settle { queue: &'a str, ended: &'a [Settled], delay: u64 },
}

#[derive(Deserialize)]
struct Done {
    taken: Option<Taken>,
    given_up: u64,
}

#[derive(Deserialize)]
struct Taken {
    queue: String,
    numbers: Vec<u64>,
}

impl Request for Verb<'_> {
    const SCRIPT: Script = Script::Replies;
    type Reply = Done;
}

/// The oldest replies for one queue, each with its number. No two are about one job.
#[derive(Debug)]
pub struct LateReplies<T> {
    pub queue: String,
    pub replies: Vec<(u64, T)>,
}

/// A reply that is not to be tried again.
#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Settled {
    pub number: u64,
    /// Why it is given up, for its job's timeline. `None` if its queue has it.
    pub failure: Option<&'static str>,
}

impl Store {
    /// Keeps each reply, with its queue and its job, behind those that wait for that queue. Returns how many replies
    /// were given up to make room.
    pub async fn postpone_replies<'a, T: Serialize + 'a>(
        &self,
        replies: impl Iterator<Item = (&'a str, Option<&'a str>, &'a T)>,
    ) -> Result<u64, Error> {
        let text = |key: Option<&str>, reply| format!("{}\n{}", key.unwrap_or_default(), encode(reply));
        let (queues, texts): (Vec<_>, Vec<_>) =
            replies.map(|(queue, key, reply)| (queue, text(key, reply))).unzip();
        if queues.is_empty() {
            return Ok(0);
        }
        let given_up = self.run(&Verb::Postpone { queues }, &texts).await?.reply.given_up;
        self.replies_due.notify_one();
        Ok(given_up)
    }

    /// Waits until [`Self::take_replies`] may find some.
    pub async fn until_replies_are_due(&self) {
        self.replies_due.notified().await;
    }

    /// The replies of a queue that is due. No other caller gets that queue for the length of `turn`.
    pub async fn take_replies<T: DeserializeOwned>(
        &self,
        turn: Duration,
    ) -> Result<Option<LateReplies<T>>, Error> {
        let ran = self.run(&Verb::Take { turn: millis(turn) }, &[]).await?;
        let Some(Taken { queue, numbers }) = ran.reply.taken else { return Ok(None) };
        // Another queue may be due too, and need not wait for this one.
        self.replies_due.notify_one();
        let read = |text: &String| serde_json::from_str(text.split_once('\n').unwrap_or_default().1);
        let replies = ran.texts.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(LateReplies { queue, replies: numbers.into_iter().zip(replies).collect() }))
    }

    /// Ends a turn. The queue's other replies are due after `delay`. Returns how many were given up.
    pub async fn settle_replies(
        &self,
        queue: &str,
        ended: &[Settled],
        delay: Duration,
    ) -> Result<u64, Error> {
        Ok(self.ask(&Verb::Settle { queue, ended, delay: millis(delay) }).await?.given_up)
    }
}
