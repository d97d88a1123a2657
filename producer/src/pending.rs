//! What a caller holds while a job is under way.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::{Error, submitter::Request};

/// The answer to one submission. The job is on its way whether or not this is awaited, for as long as
/// this or any [`Client`](crate::Client) lives.
#[derive(Debug)]
#[must_use = "a job is safe only once the broker has confirmed it"]
pub struct Pending<T> {
    pub(crate) answer: oneshot::Receiver<Result<T, Error>>,
    /// The task that sends jobs ends when its last sender is dropped.
    pub(crate) _keeps_sending: mpsc::UnboundedSender<Request>,
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(context).map(|answer| answer.unwrap_or(Err(Error::Closed)))
    }
}
