//! One subscription to every event, shared by all of a worker's event streams. It lasts only while there are any.
//!
//! The streams also share one copy of each recent event, so a slow one costs no more memory than a quick one.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use hyper::body::Bytes;
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;
use vmjobs::Notice;
use vmjobs_schemas::{Event, EventData, Key, Namespace, Owner, Report, Status};

use super::connection::Broker;

/// How far a subscriber may fall behind.
const BACKLOG: usize = 4096;
const BACKLOG_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct EventFeed {
    broker: Broker,
    namespace: Namespace,
    source: Mutex<Weak<Source>>,
}

struct Source {
    recent: watch::Receiver<Recent>,
    _forwarding: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Recent {
    events: VecDeque<Arc<LiveEvent>>,
    /// How many came before those.
    dropped: usize,
    bytes: usize,
}

/// An event, and what a stream selects it by.
pub struct LiveEvent {
    /// As a server-sent event.
    pub message: Bytes,
    pub target: Option<String>,
    pub owner: Option<Owner>,
    pub job: Option<LiveJob>,
    /// For an event about a batch itself.
    pub batch: Option<String>,
}

pub struct LiveJob {
    pub key: Key,
    /// The VM or pool.
    pub vm: Option<String>,
    pub client: Option<String>,
    pub status: Status,
    pub is_step: bool,
}

pub struct FeedSubscriber {
    recent: watch::Receiver<Recent>,
    position: usize,
    _source: Arc<Source>,
}

impl EventFeed {
    pub fn new(broker: Broker, namespace: Namespace) -> Self {
        Self { broker, namespace, source: Mutex::default() }
    }

    /// The subscriber gets every event that is published after this returns.
    pub async fn subscribe(&self) -> anyhow::Result<FeedSubscriber> {
        let mut shared = self.source.lock().await;
        if let Some(source) = shared.upgrade().filter(|source| source.recent.has_changed().is_ok()) {
            let position = source.recent.borrow().end();
            return Ok(FeedSubscriber { recent: source.recent.clone(), position, _source: source });
        }
        let client =
            self.broker.client("listening")?.namespace(self.namespace.clone()).patience(PATIENCE).build()?;
        let mut notices = client.subscribe(["#", "job.step.#"]).await?;
        let (sender, recent) = watch::channel(Recent::default());
        let forwarding = tokio::spawn(async move {
            while let Some(Ok(Notice::Event(event))) = notices.next().await {
                let event = LiveEvent::of(*event);
                sender.send_modify(|recent| recent.push(event));
            }
        });
        let source = Arc::new(Source { recent, _forwarding: AbortOnDropHandle::new(forwarding) });
        *shared = Arc::downgrade(&source);
        Ok(FeedSubscriber { recent: source.recent.clone(), position: 0, _source: source })
    }
}

impl Recent {
    fn end(&self) -> usize {
        self.dropped + self.events.len()
    }

    fn push(&mut self, event: LiveEvent) {
        self.bytes += event.message.len();
        while (self.events.len() >= BACKLOG || self.bytes > BACKLOG_BYTES)
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.message.len();
            self.dropped += 1;
        }
        self.events.push_back(event.into());
    }
}

impl LiveEvent {
    fn of(event: Event) -> Self {
        let json = serde_json::to_string(&event).expect("an event has only text for keys");
        let owner = event.owner().cloned();
        let (target, job, batch) = match event.data {
            EventData::Job(report) => {
                let Report { key, target, vm, pool, submitted_by: client, status, step, .. } = *report;
                (
                    Some(target),
                    Some(LiveJob { key, vm: vm.or(pool), client, status, is_step: step.is_some() }),
                    None,
                )
            }
            EventData::Target(health) => (Some(health.target), None, None),
            EventData::Batch(status) => (None, None, Some(status.batch)),
            _ => (None, None, None),
        };
        Self { message: ["data: ", &json, "\n\n"].concat().into(), target, owner, job, batch }
    }
}

impl FeedSubscriber {
    /// `None` once an event has been missed, because the subscriber was slow or the broker was lost.
    pub async fn next(&mut self) -> Option<Arc<LiveEvent>> {
        let position = self.position;
        let recent = self.recent.wait_for(|recent| recent.end() > position).await.ok()?;
        let event = recent.events[position.checked_sub(recent.dropped)?].clone();
        self.position += 1;
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_is_bounded_in_events_and_in_bytes() {
        let mut recent = Recent::default();
        for (length, count, kept) in [(10, 5000, BACKLOG), (1 << 20, 20, 16)] {
            let message = Bytes::from(vec![0; length]);
            for _ in 0..count {
                recent.push(LiveEvent {
                    message: message.clone(),
                    target: None,
                    owner: None,
                    job: None,
                    batch: None,
                });
            }
            assert_eq!((recent.events.len(), recent.bytes), (kept, kept * length));
        }
        assert_eq!(recent.end(), 5020);
    }
}
