//! Bounds how many requests are open, whoever sent them, and the memory of the answers that wait for their readers.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use hyper::body::{Frame, SizeHint};
use tokio::sync::Semaphore;

use super::problem::{Kind, Refusal};

/// An answer up to this size goes straight into the socket's buffer.
const SMALL: u64 = 16 << 10;

#[derive(Clone)]
pub struct Capacity {
    requests: Arc<Semaphore>,
    answer_bytes: Arc<Semaphore>,
    /// The most that one answer counts for, so that even the largest can be given.
    largest_share: u32,
}

impl Capacity {
    pub fn new(requests: usize, answer_bytes: u32) -> Self {
        Self {
            requests: Arc::new(Semaphore::new(requests)),
            answer_bytes: Arc::new(Semaphore::new(answer_bytes as usize)),
            largest_share: answer_bytes / 2,
        }
    }

    /// The share comes back once the last byte has gone to the socket, which is well after the body has ended.
    async fn count(&self, body: Body) -> Result<Body, Refusal> {
        let Some(length) = body.size_hint().exact().filter(|length| *length > SMALL) else { return Ok(body) };
        let refusal = || Refusal::new(Kind::Unavailable, "too many large answers are waiting to be read");
        let share = length.min(self.largest_share.into()) as u32;
        let share = self.answer_bytes.clone().try_acquire_many_owned(share).map_err(|_| refusal())?;
        let bytes = to_bytes(body, usize::MAX).await.map_err(|_| refusal())?;
        Ok(Bytes::from_owner(Holding { inner: bytes, _held: share }).into())
    }
}

pub async fn within_capacity(
    State(capacity): State<Capacity>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let open = capacity.requests.clone().try_acquire_owned();
    let open =
        open.map_err(|_| Refusal::new(Kind::TooManyRequests, "this worker has too many requests open"))?;
    let (head, body) = next.run(request).await.into_parts();
    Ok(holding(Response::from_parts(head, capacity.count(body).await?), open))
}

/// Keeps `held` until the response's body has ended.
pub fn holding(response: Response, held: impl Send + Unpin + 'static) -> Response {
    response.map(|body| Body::new(Holding { inner: body, _held: held }))
}

struct Holding<T, H> {
    inner: T,
    _held: H,
}

impl<H> AsRef<[u8]> for Holding<Bytes, H> {
    fn as_ref(&self) -> &[u8] {
        &self.inner
    }
}

impl<H: Unpin> HttpBody for Holding<Body, H> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.inner).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_answers_count_until_their_bytes_are_dropped_and_small_ones_always_pass() {
        let capacity = Capacity::new(1, 1 << 20);
        let answer = async |length| capacity.count(vec![0; length].into()).await;
        let unsent = to_bytes(answer(5 << 20).await.unwrap(), usize::MAX).await.unwrap();
        let _second = answer(500 << 10).await.unwrap();

        assert!(answer(100 << 10).await.is_err());
        assert!(answer(16 << 10).await.is_ok());
        drop(unsent);
        assert!(answer(100 << 10).await.is_ok());
    }
}
