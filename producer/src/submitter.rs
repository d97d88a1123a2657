//! The task behind a [`Client`](crate::Client). It owns the connection, so that all callers' jobs go out
//! in one order and share their round trips.

use std::{collections::BTreeMap, future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use vmjobs_plumbing::amqp::{self, Message, PERSISTENT};
use vmjobs_schemas::{Namespace, api::Standing};

use crate::{
    Error, JobResult,
    connector::{self, Connector, Outage},
    outstanding::{Awaited, Outstanding, Submission},
    session::{REPLY_TO, Session, keep_probing},
};

#[derive(Debug)]
pub(crate) enum Request {
    Submit(Vec<Submission>),
    /// The sender is dropped once the connection is closed.
    Close(oneshot::Sender<()>),
}

pub(crate) struct Submitter {
    connector: Arc<Connector>,
    outstanding: Outstanding,
    session: Option<Session>,
    outage: Outage,
    /// How many tries in a row were given up for want of confirms. Each gets twice as long as the last, so that a batch
    /// gets through to a cluster that is only slow.
    silences: u32,
    /// When a batch last went through, or there was none to send. A job's patience is counted from this, or
    /// from its submission if that is later.
    last_worked: Instant,
}

impl Submitter {
    pub(crate) fn spawn(
        connector: Arc<Connector>,
        session: Option<Session>,
    ) -> mpsc::UnboundedSender<Request> {
        let (sender, requests) = mpsc::unbounded_channel();
        let submitter = Self {
            connector,
            session,
            outstanding: Outstanding::default(),
            outage: Outage::default(),
            silences: 0,
            last_worked: Instant::now(),
        };
        tokio::spawn(submitter.run(requests));
        sender
    }

    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let _closer = loop {
            let request = if let Some(submitted) = self.outstanding.oldest_unsent() {
                // Take all that has come meanwhile, to send it in one batch.
                match requests.try_recv() {
                    Ok(request) => Some(request),
                    Err(mpsc::error::TryRecvError::Disconnected) => None,
                    Err(mpsc::error::TryRecvError::Empty) => {
                        self.advance(submitted).await;
                        continue;
                    }
                }
            } else {
                let request = tokio::select! {
                    request = requests.recv() => Some(request),
                    () = self.receive_reply() => None,
                };
                self.last_worked = Instant::now();
                let Some(request) = request else { continue };
                request
            };
            match request {
                Some(Request::Submit(call)) => self.outstanding.add(call),
                Some(Request::Close(closer)) => break Some(closer),
                None => break None,
            }
        };
        if let Some(session) = &self.session {
            session.connection.close().await;
        }
    }

    /// Makes one try at sending the next batch, whose first job was `submitted` at that time.
    async fn advance(&mut self, submitted: Instant) {
        let patience = self.connector.patience;
        let time_left = patience.saturating_sub(submitted.max(self.last_worked).elapsed());
        let Err(failure) = self.send_batch(time_left).await else {
            self.last_worked = Instant::now();
            (self.outage, self.silences) = (Outage::default(), 0);
            return;
        };
        self.session.iter().for_each(|session| self.connector.blame(&session.node, &failure));
        self.lose_session();
        let (now, last_worked) = (Instant::now(), self.last_worked);
        let overdue =
            |submitted: Instant| !failure.is_transient() || now - submitted.max(last_worked) >= patience;
        self.outstanding.fail_overdue(overdue, &Error::from_amqp(&failure));
        if self.outstanding.oldest_unsent().is_some() {
            sleep(self.outage.delay_after(&failure)).await;
        }
    }

    async fn send_batch(&mut self, time_left: Duration) -> Result<(), amqp::Error> {
        let Session { node, connection, publisher, replies } = match &mut self.session {
            Some(session) => session,
            none => none.insert(self.connector.open(time_left, Session::open).await?),
        };
        let user = connection.status().username();
        let (serials, batch): (Vec<_>, Vec<_>) = self
            .outstanding
            .next_batch()
            .map(|(serial, submission)| (serial, message(&self.connector.namespace, &user, submission)))
            .unzip();

        let mut publishing = pin!(publisher.publish(&batch, connector::time_for_a_try(time_left)));
        let mut slow = pin!(sleep(Duration::from_secs(2)).fuse());
        let mut silence =
            pin!(node.silence(connection.status(), node.patience() * (1 << self.silences.min(8))));
        let mut listening = true;
        let results = loop {
            tokio::select! {
                results = &mut publishing => break results,
                silence = &mut silence => {
                    self.silences += 1;
                    return Err(silence);
                }
                () = &mut slow => if connection.status().blocked() {
                    tracing::warn!("{}; waiting", amqp::Error::Blocked);
                },
                // A broker that blocks publishers still delivers results.
                reply = replies.next(), if listening => match reply {
                    Some(Ok(reply)) => deliver(&mut self.outstanding, &self.connector, &reply),
                    _ => listening = false,
                },
            }
        };

        let last_confirmed = results.iter().rposition(Result::is_ok);
        let (mut overtaken, mut failure) = (Vec::new(), None);
        for (place, (serial, result)) in serials.into_iter().zip(results).enumerate() {
            match result {
                Ok(()) => self.outstanding.confirm(serial),
                Err(amqp::Error::Nacked) if Some(place) < last_confirmed => overtaken.push(serial),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        // These are not sent again, because they would then run after later jobs that the broker took. We go
        // backwards, so that each is told that it was refused rather than skipped.
        for serial in overtaken.into_iter().rev() {
            self.outstanding.fail_with_followers(serial, Error::from_amqp(&amqp::Error::Nacked));
        }
        failure.map_or(Ok(()), Err)
    }

    /// Safe to cancel. Without a connection it never returns, as nobody is waiting.
    async fn receive_reply(&mut self) {
        let Some(Session { node, connection, replies, .. }) = &mut self.session else {
            return pending().await;
        };
        let may_move = self.connector.has_other_nodes() && self.outstanding.awaits_results();
        let reply = tokio::select! {
            reply = replies.next() => reply,
            Err(error) = keep_probing(node, connection, &self.connector.namespace), if may_move => {
                tracing::warn!("{error}; asking for the results again");
                self.connector.blame(node, &error);
                None
            }
        };
        match reply {
            Some(Ok(reply)) => deliver(&mut self.outstanding, &self.connector, &reply),
            _ => self.lose_session(),
        }
    }

    fn lose_session(&mut self) {
        if self.session.take().is_some() {
            self.outstanding.send_all_again();
        }
    }
}

fn deliver(outstanding: &mut Outstanding, connector: &Connector, reply: &Delivery) {
    if let Some(standings) = &connector.standings
        && let Ok(standing) = serde_json::from_slice(&reply.data)
    {
        return drop(standings.send(standing));
    }
    let Some(result) = serde_json::from_slice(&reply.data).ok().and_then(JobResult::from_event) else {
        return tracing::debug!("ignored a reply that is no result");
    };
    // The result's digest would not do, since jobs that differ only in a secret have the same.
    if let Some(fingerprint) = reply.properties.correlation_id() {
        outstanding.finish(fingerprint.as_str(), &result);
    }
}

fn message(namespace: &Namespace, user: &str, submission: &Submission) -> Message {
    let mut properties = BasicProperties::default()
        .with_content_type("application/json".into())
        .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs())
        .with_delivery_mode(PERSISTENT);
    // The broker checks this against the login, so workers can trust it.
    if let Ok(user) = ShortString::try_new(user)
        && !user.as_str().is_empty()
    {
        properties = properties.with_user_id(user);
    }
    if let Awaited::Result(_) = submission.awaits {
        properties = properties
            .with_reply_to(REPLY_TO.into())
            .with_correlation_id(submission.fingerprint.as_str().into());
    }
    let headers = [
        submission.traceparent.as_deref().map(|traceparent| ("traceparent", traceparent)),
        submission.asks_standing.then_some((Standing::HEADER, "")),
    ];
    let headers =
        headers.into_iter().flatten().map(|(name, text)| (name.into(), AMQPValue::LongString(text.into())));
    let headers: BTreeMap<_, _> = headers.collect();
    if !headers.is_empty() {
        properties = properties.with_headers(FieldTable::from(headers));
    }
    Message {
        exchange: namespace.jobs().into(),
        routing_key: "".into(),
        mandatory: true,
        properties,
        body: submission.json.clone().into_bytes(),
    }
}
