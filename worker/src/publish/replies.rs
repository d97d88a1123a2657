//! Answers to a `reply_to`, which names a queue that we know nothing about.
//!
//! That queue may be full, or confirm nothing because its node is away, and the broker then stops reading the
//! connection. RabbitMQ 3.10 even closes it on a malformed direct reply. So replies have a connection of their own,
//! and those for a queue that has failed to answer are sent in the background, where no job waits for them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use prometheus::IntCounter;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep},
};
use vmjobs_plumbing::amqp::{Error, Message, OwnedConnection};

use super::fitting::{FittingPublisher, shorten};
use crate::broker::Broker;

/// The longest that a reply holds up other jobs.
const DEADLINE: Duration = Duration::from_secs(3);
const BACKGROUND_DEADLINE: Duration = Duration::from_secs(30);
/// How long a queue counts as slow.
const QUARANTINE: Duration = Duration::from_secs(300);
/// The most that may wait in the background.
const BACKGROUND_BYTES: usize = 16 << 20;

pub(super) struct Replies {
    link: Link,
    /// Until when each queue counts as slow.
    slow: HashMap<String, Instant>,
    background: Option<mpsc::UnboundedSender<Deferred>>,
    room: Arc<Semaphore>,
}

type Deferred = (Message, OwnedSemaphorePermit);

impl Replies {
    /// It connects when the first reply comes.
    pub fn new(broker: Broker) -> Self {
        let room = Arc::new(Semaphore::new(BACKGROUND_BYTES));
        Self { link: Link { broker, open: None }, slow: HashMap::new(), background: None, room }
    }

    /// Fails only if the broker is at fault. `given_up` counts the replies that were never confirmed.
    pub async fn send(&mut self, replies: Vec<Message>, given_up: &IntCounter) -> anyhow::Result<()> {
        let now = Instant::now();
        self.slow.retain(|_, until| *until > now);
        let (deferred, prompt): (Vec<_>, Vec<_>) =
            replies.into_iter().partition(|reply| self.slow.contains_key(reply.routing_key.as_str()));
        let unanswered = self.link.deliver(prompt, DEADLINE, given_up).await?;
        for reply in &unanswered {
            if self.slow.insert(reply.routing_key.to_string(), now + QUARANTINE).is_none() {
                tracing::warn!(
                    queue = reply.routing_key.as_str(),
                    "a reply queue does not confirm its replies"
                );
            }
        }
        unanswered.into_iter().chain(deferred).for_each(|reply| self.defer(reply, given_up));
        Ok(())
    }

    fn defer(&mut self, reply: Message, given_up: &IntCounter) {
        let size = u32::try_from(reply.body.len()).unwrap_or(u32::MAX);
        let Ok(room) = self.room.clone().try_acquire_many_owned(size) else { return given_up.inc() };
        let background = self.background.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let link = Link { broker: self.link.broker.clone(), open: None };
            tokio::spawn(send_in_background(link, receiver, given_up.clone()));
            sender
        });
        background.send((reply, room)).unwrap_or_else(|_| given_up.inc());
    }
}

/// It outlives the session by as long as it has replies to send.
async fn send_in_background(
    mut link: Link,
    mut deferred: mpsc::UnboundedReceiver<Deferred>,
    given_up: IntCounter,
) {
    const MOST_ATTEMPTS: u32 = 10;
    let mut taken = Vec::new();
    while deferred.recv_many(&mut taken, BACKGROUND_BYTES).await > 0 {
        let (replies, _room): (Vec<_>, Vec<_>) = taken.drain(..).unzip();
        // One queue at a time, since some are here only because they shared a batch with a bad one.
        let mut by_queue = BTreeMap::<_, Vec<_>>::new();
        for reply in replies {
            by_queue.entry(reply.routing_key.to_string()).or_default().push(reply);
        }
        for mut replies in by_queue.into_values() {
            for _ in 0..MOST_ATTEMPTS {
                if let Ok(unanswered) = link.deliver(replies.clone(), BACKGROUND_DEADLINE, &given_up).await {
                    replies = unanswered;
                    break;
                }
                sleep(DEADLINE).await;
            }
            given_up.inc_by(replies.len() as u64);
        }
    }
}

/// A connection that is opened when it is needed, and again after any failure.
struct Link {
    broker: Broker,
    open: Option<(OwnedConnection, FittingPublisher)>,
}

impl Link {
    /// Returns the replies that got no answer. One that is refused goes once more, as short as it can be.
    async fn deliver(
        &mut self,
        mut pending: Vec<Message>,
        deadline: Duration,
        given_up: &IntCounter,
    ) -> anyhow::Result<Vec<Message>> {
        let mut unanswered = Vec::new();
        while !pending.is_empty() {
            let (connection, publisher) = self.connect().await?;
            let results = publisher.publish(connection, &mut pending, deadline).await?;
            // The connection may be lost through no fault of these replies, or because one made the broker fail.
            let is_their_fault = connection.status().connected()
                || results.iter().any(|result| result.as_ref().is_err_and(Error::is_internal));
            for (mut reply, result) in std::mem::take(&mut pending).into_iter().zip(results) {
                match result {
                    Ok(()) => {}
                    Err(Error::Nacked) if shorten(&mut reply, 0) => pending.push(reply),
                    Err(Error::Nacked) => given_up.inc(),
                    Err(error) if matches!(error, Error::Blocked) || !is_their_fault => {
                        return Err(error.into());
                    }
                    Err(_) => unanswered.push(reply),
                }
            }
        }
        Ok(unanswered)
    }

    async fn connect(&mut self) -> anyhow::Result<&mut (OwnedConnection, FittingPublisher)> {
        let open = match self.open.take().filter(|(_, publisher)| publisher.is_usable()) {
            Some(open) => open,
            None => {
                let connection = self.broker.connect("replying").await?;
                let publisher = FittingPublisher::open(&connection).await?;
                (connection, publisher)
            }
        };
        Ok(self.open.insert(open))
    }
}
