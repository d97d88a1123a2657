//! Tries again the replies that their queues did not take, until `reply_timeout` is over.
//!
//! They wait in Redis, so any worker carries on. Each try is for one queue, which so holds up no other's replies.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;

use super::{
    answer::Answer,
    fitting::shorten,
    replies::{ReplyLink, Undelivered},
};
use crate::{
    broker::Broker,
    config::Config,
    store::{LateReplies, Settled, Store},
    telemetry::Metrics,
};

const QUEUES_AT_ONCE: usize = 4;
const DEADLINE: Duration = Duration::from_secs(10);
/// After this, another worker tries the queue.
const TURN: Duration = Duration::from_secs(30);
const SHORTEST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A queue is not taken to refuse a smaller reply for its size.
const LARGE: usize = 4 << 10;
/// The broker names such a queue itself, so one that has gone cannot come back.
const SERVER_NAMED: &str = "amq.gen-";

pub struct LateReplier {
    pub config: Arc<Config>,
    pub broker: Broker,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
}

impl LateReplier {
    /// Never returns.
    pub async fn run(&self) {
        join_all((0..QUEUES_AT_ONCE).map(|_| self.serve())).await;
    }

    async fn serve(&self) {
        let mut link = ReplyLink::new(self.broker.clone());
        loop {
            self.store.until_replies_are_due().await;
            let trying = async {
                while let Some(late) = self.store.take_replies(TURN).await? {
                    self.try_again(&mut link, late).await?;
                }
                Ok(())
            };
            // The session and the ticker report a server that is away, and the next tick brings another try.
            if let Err(error) = self.broker.until_left(trying).await {
                tracing::debug!(error = format!("{error:#}"), "cannot send late replies");
            }
        }
    }

    async fn try_again(&self, link: &mut ReplyLink, late: LateReplies<Answer>) -> anyhow::Result<()> {
        let LateReplies { queue, replies } = late;
        let (_, oldest) = &replies[0];
        let mut fates =
            link.deliver(replies.iter().map(|(_, answer)| answer.message()).collect(), DEADLINE).await?;
        if oldest.body.len() > LARGE && fates.iter().all(|fate| *fate == Err(Undelivered::Refused)) {
            let mut short = oldest.message();
            shorten(&mut short, LARGE);
            fates[0] = link.deliver(vec![short], DEADLINE).await?[0];
        }

        let age = |answer: &Answer| {
            Duration::try_from(Timestamp::now().duration_since(answer.made)).unwrap_or_default()
        };
        let mut ended = Vec::new();
        for ((number, answer), fate) in replies.iter().zip(fates) {
            let is_gone = fate == Err(Undelivered::NoQueue) && queue.starts_with(SERVER_NAMED);
            if fate.is_ok() || is_gone || age(answer) >= self.config.reply_timeout.0 {
                ended.push(Settled { number: *number, failure: fate.err().map(cause) });
            }
        }
        let delay = if ended.is_empty() {
            (age(oldest) / 8).clamp(SHORTEST_DELAY, LONGEST_DELAY)
        } else {
            Duration::ZERO
        };
        let given_up = self.store.settle_replies(&queue, &ended, delay).await?;
        if let Some(cause) = ended.iter().find_map(|settled| settled.failure) {
            tracing::warn!(queue, replies = given_up, cause, "gave up on replies");
        }
        self.metrics.unpublished("reply").inc_by(given_up);
        Ok(())
    }
}

fn cause(undelivered: Undelivered) -> &'static str {
    match undelivered {
        Undelivered::NoQueue => "there is no such queue",
        Undelivered::Refused => "the queue refused it",
        Undelivered::Unanswered => "the queue did not confirm it",
    }
}
