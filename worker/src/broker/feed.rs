//! One subscription to every event, shared by a worker's listeners. It lasts only while there are any.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use tokio::sync::{Mutex, broadcast};
use tokio_util::task::AbortOnDropHandle;
use vmjobs::Notice;
use vmjobs_schemas::Event;

use crate::worker::Worker;

/// How far a listener may fall behind.
const BACKLOG: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Feed(Mutex<Weak<Source>>);

struct Source {
    events: broadcast::WeakSender<Arc<Event>>,
    _forwarding: AbortOnDropHandle<()>,
}

pub struct Listener {
    events: broadcast::Receiver<Arc<Event>>,
    _source: Arc<Source>,
}

impl Feed {
    /// Hears every event that is published after this returns.
    pub async fn listen(&self, worker: &Worker) -> anyhow::Result<Listener> {
        let mut shared = self.0.lock().await;
        if let Some(source) = shared.upgrade()
            && let Some(events) = source.events.upgrade()
        {
            return Ok(Listener { events: events.subscribe(), _source: source });
        }
        let client = worker.broker.client()?.namespace(worker.config.namespace.clone());
        let client =
            client.name(format_args!("vmjobs {} listening", worker.id)).patience(PATIENCE).build()?;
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
        Ok(Listener { events, _source: source })
    }
}

impl Listener {
    /// `None` once an event has been missed, because the listener was slow or the broker was lost.
    pub async fn next(&mut self) -> Option<Arc<Event>> {
        self.events.recv().await.ok()
    }
}
