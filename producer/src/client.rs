use std::{fmt, path::PathBuf, slice, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};
use vmjobs_plumbing::{
    amqp::{self, Brokers},
    secret::Secret,
    tls::{ClientTls, Identity},
};
use vmjobs_schemas::{Job, Namespace, api::Standing};

use crate::{
    Error, JobResult, Pending, Subscription,
    connector::Connector,
    outstanding::{Awaited, Submission},
    session::Session,
    submitter::{Request, Submitter},
};

/// A connection to RabbitMQ that submits jobs and repairs itself.
///
/// Clones are cheap and share the connection. Jobs reach the broker in the order of the calls.
#[derive(Clone, Debug)]
pub struct Client {
    connector: Arc<Connector>,
    submitter: mpsc::UnboundedSender<Request>,
    traceparent: Option<String>,
}

impl Client {
    /// Connects with the default settings, waiting up to a minute for the broker to come up.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder([url]).connect(Builder::PATIENCE).await
    }

    /// Starts from the `amqp://` or `amqps://` URLs of a cluster's nodes. The client uses the first that serves,
    /// and moves to the next when that one no longer does. A URL may itself be a comma-separated list.
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> Builder {
        Builder::new(Brokers::new(urls))
    }

    /// Returns once the broker has confirmed the job. From then on it is not lost, even if no worker has
    /// ever run.
    pub async fn submit(&self, job: &Job) -> Result<(), Error> {
        self.submit_all(slice::from_ref(job))?.remove(0).await
    }

    /// Submits a job and waits for its result, however long it takes.
    ///
    /// Dropping the future, as a timeout does, stops the waiting and not the job. Calling this again with
    /// the same job picks the waiting up again, or returns the result that it ended with.
    pub async fn submit_and_wait(&self, job: &Job) -> Result<JobResult, Error> {
        self.submit_all_and_wait(slice::from_ref(job))?.remove(0).await
    }

    /// Sends jobs in order, hundreds to a round trip, and gives each one's confirm.
    /// If any job is not valid, none is sent.
    ///
    /// ```no_run
    /// # async fn nightly(client: vmjobs::Client, jobs: Vec<vmjobs::Job>) -> Result<(), vmjobs::Error> {
    /// futures::future::try_join_all(client.submit_all(&jobs)?).await?;
    /// # Ok(()) }
    /// ```
    pub fn submit_all(&self, jobs: &[Job]) -> Result<Vec<Pending<()>>, Error> {
        self.send(jobs, Awaited::Confirm)
    }

    /// Like [`Self::submit_all`], but gives each job's result.
    pub fn submit_all_and_wait(&self, jobs: &[Job]) -> Result<Vec<Pending<JobResult>>, Error> {
        self.send(jobs, Awaited::Result)
    }

    /// Follows the events whose routing key fits any of `patterns`, from when this returns.
    ///
    /// In a pattern `*` stands for one word and `#` for any number: `#` is every event but steps,
    /// `job.*.lab` all about one target's jobs, and `job.failed.*` every failure. Steps come only to a pattern that
    /// begins with `job.step.`.
    pub async fn subscribe(
        &self,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Subscription, Error> {
        let patterns = patterns.into_iter().map(|pattern| pattern.as_ref().to_owned()).collect();
        Subscription::open(self.connector.clone(), patterns).await
    }

    /// A clone whose jobs carry this W3C `traceparent`, so that their events and spans join your trace.
    #[must_use]
    pub fn with_traceparent(&self, traceparent: &str) -> Self {
        // A longer one is malformed, and might not fit the frame that every job's headers share.
        let traceparent = Some(traceparent.to_owned()).filter(|text| text.len() <= 512);
        Self { traceparent, ..self.clone() }
    }

    /// Closes the connection, for every clone too. Submissions still open end with [`Error::Closed`].
    ///
    /// Dropping the last clone does the same in the background; this is for a program about to exit.
    pub async fn close(self) {
        let (closer, closed) = oneshot::channel();
        let _ = self.submitter.send(Request::Close(closer));
        let _ = closed.await;
    }

    fn send<T>(
        &self,
        jobs: &[Job],
        awaits: fn(oneshot::Sender<Result<T, Error>>) -> Awaited,
    ) -> Result<Vec<Pending<T>>, Error> {
        let (mut call, mut pending) = (Vec::with_capacity(jobs.len()), Vec::with_capacity(jobs.len()));
        for job in jobs {
            job.validate().map_err(|problem| Error::InvalidJob { key: job.key.clone(), problem })?;
            let (sender, answer) = oneshot::channel();
            call.push(Submission {
                key: job.key.clone(),
                fingerprint: job.fingerprint(),
                json: job.to_json(),
                traceparent: self.traceparent.clone(),
                asks_standing: self.connector.standings.is_some() && call.len() < Standing::MOST_ASKED,
                awaits: awaits(sender),
            });
            pending.push(Pending { answer, _keeps_sending: self.submitter.clone() });
        }
        self.submitter.send(Request::Submit(call)).map_err(|_| Error::Closed)?;
        Ok(pending)
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    brokers: Result<Brokers, amqp::Error>,
    namespace: Namespace,
    tls: Option<ClientTls>,
    name: String,
    patience: Duration,
    standings: Option<mpsc::UnboundedSender<Standing>>,
}

impl Builder {
    const PATIENCE: Duration = Duration::from_secs(60);

    fn new(brokers: Result<Brokers, amqp::Error>) -> Self {
        let (namespace, name) = (Namespace::default(), "vmjobs client".into());
        Self { brokers, namespace, tls: None, name, patience: Self::PATIENCE, standings: None }
    }

    /// For the worker, whose clients share its certificates and its choice of node. Not a public interface.
    #[doc(hidden)]
    pub fn on(brokers: Brokers) -> Self {
        Self::new(Ok(brokers))
    }

    /// For the command, which says why a job waits. Not a public interface.
    #[doc(hidden)]
    pub fn standings(self, sender: mpsc::UnboundedSender<Standing>) -> Self {
        Self { standings: Some(sender), ..self }
    }

    /// The workers' `namespace`. By default `vmjobs`.
    pub fn namespace(self, namespace: Namespace) -> Self {
        Self { namespace, ..self }
    }

    /// A PEM file of certificates to trust for `amqps`, besides the system's. It is read for each connection.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.get_or_insert_default().ca_file = Some(path.into());
        self
    }

    /// The PEM files of a certificate and its key, to show a broker that asks. They are read for each connection.
    pub fn client_certificate(mut self, cert_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        let identity = Identity { certificate: Secret::in_file(cert_file), key: Secret::in_file(key_file) };
        self.tls.get_or_insert_default().identity = Some(identity);
        self
    }

    /// What RabbitMQ calls the connection in its listings.
    pub fn name(self, name: impl fmt::Display) -> Self {
        Self { name: name.to_string(), ..self }
    }

    /// How long the broker may be down, silent or blocked before a call fails. By default a minute.
    ///
    /// It does not limit the wait for a result. After a failure the next call tries afresh.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Connects now, so that a wrong address or password shows at once. While the broker is down, keeps
    /// trying for `within`.
    pub async fn connect(self, within: Duration) -> Result<Client, Error> {
        let connector = self.into_connector()?;
        let session = connector
            .open_patiently(within, Session::open)
            .await
            .map_err(|error| Error::from_amqp(&error))?;
        Ok(Self::client(connector, Some(session)))
    }

    /// Makes a client that connects when it is first used, so that a service can start before its broker.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn build(self) -> Result<Client, Error> {
        Ok(Self::client(self.into_connector()?, None))
    }

    fn into_connector(self) -> Result<Connector, Error> {
        let Self { brokers, namespace, tls, name, patience, standings } = self;
        let brokers = match tls {
            Some(tls) => brokers.and_then(|brokers| brokers.with_tls(&tls)),
            None => brokers,
        };
        Ok(Connector {
            brokers: brokers.map_err(|error| Error::from_amqp(&error))?,
            namespace,
            name,
            patience,
            standings,
        })
    }

    fn client(connector: Connector, session: Option<Session>) -> Client {
        let connector = Arc::new(connector);
        Client { submitter: Submitter::spawn(connector.clone(), session), connector, traceparent: None }
    }
}
