//! What a caller holds while a job is under way, and what it gets in the end.

use std::{
    ops::Deref,
    pin::Pin,
    task::{Context, Poll},
};

use futures::FutureExt;
use tokio::sync::oneshot;
use vmjobs_schemas::{Event, Report};

use crate::{Client, Error};

/// The answer to one submission. The job is on its way whether or not this is awaited, for as long as
/// this or any [`Client`] lives.
#[derive(Debug)]
#[must_use = "a job is safe only once the broker has confirmed it"]
pub struct Pending<T> {
    pub(crate) answer: oneshot::Receiver<Result<T, Error>>,
    pub(crate) _keeps_sending: Client,
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(context).map(|answer| answer.unwrap_or(Err(Error::Closed)))
    }
}

/// How a job ended. It dereferences to the [`Report`], whose `status` is final.
#[derive(Clone, Debug, PartialEq)]
pub struct JobResult(Event);

impl JobResult {
    /// `None` for any event but a job's result.
    pub fn from_event(event: Event) -> Option<Self> {
        event.result().is_some().then_some(Self(event))
    }

    /// The event that carried the result.
    pub fn event(&self) -> &Event {
        &self.0
    }
}

impl Deref for JobResult {
    type Target = Report;

    fn deref(&self) -> &Report {
        self.0.result().expect("checked when it was made")
    }
}
