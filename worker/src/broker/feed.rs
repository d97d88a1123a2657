//! One subscription to every event, shared by all of a worker's event streams. It lasts only while there are any.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use tokio::sync::{Mutex, broadcast};
use tokio_util::task::AbortOnDropHandle;
use vmjobs::Notice;
use vmjobs_schemas::{Event, Namespace};

use super::connection::Broker;

/// How far a subscriber may fall behind.
const BACKLOG: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct EventFeed {
    broker: Broker,
    namespace: Namespace,
    source: Mutex<Weak<Source>>,
}

struct Source {
    events: broadcast::WeakSender<Arc<Event>>,
    _forwarding: AbortOnDropHandle<()>,
}

pub struct FeedSubscriber {
    events: broadcast::Receiver<Arc<Event>>,
    _source: Arc<Source>,
}

impl EventFeed {
    pub fn new(broker: Broker, namespace: Namespace) -> Self {
        Self { broker, namespace, source: Mutex::default() }
    }

    /// The subscriber gets every event that is published after this returns.
    pub async fn subscribe(&self) -> anyhow::Result<FeedSubscriber> {
        let mut shared = self.source.lock().await;
        if let Some(source) = shared.upgrade()
            && let Some(events) = source.events.upgrade()
        {
            return Ok(FeedSubscriber { events: events.subscribe(), _source: source });
        }
        let client =
            self.broker.client("listening")?.namespace(self.namespace.clone()).patience(PATIENCE).build()?;
        let mut notices = client.subscribe(["#"]).await?;
        let (sender, events) = broadcast::channel(BACKLOG);
        let weak = sender.downgrade();
        let forwarding = tokio::spawn(async move {
            while let Some(Ok(Notice::Event(event))) = notices.next().await {
                let _unless_all_have_left = sender.send(event.into());
            }
        });
        let source = Arc::new(Source { events: weak, _forwarding: AbortOnDropHandle::new(forwarding) });
        *shared = Arc::downgrade(&source);
        Ok(FeedSubscriber { events, _source: source })
    }
}

impl FeedSubscriber {
    /// `None` once an event has been missed, because the subscriber was slow or the broker was lost.
    pub async fn next(&mut self) -> Option<Arc<Event>> {
        self.events.recv().await.ok()
    }
}
