//! A client's TCP connection, which gives up on a reader that has stalled, and closes without losing its last answer.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep, timeout},
};

pub struct Socket {
    stream: TcpStream,
    patience: Duration,
    /// Runs while the peer takes nothing of what we have for it.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(stream: TcpStream, patience: Duration) -> Self {
        let _only_slower_without = stream.set_nodelay(true);
        Self { stream, patience, stall: None }
    }

    /// Closing with input unread would reset the connection. A client that sends its whole body before it reads
    /// would then see a broken pipe, and not the refusal that is waiting for it. So the rest is read, and dropped.
    pub async fn close(mut self) {
        if self.stall.is_some() {
            // Otherwise the kernel would go on holding what nobody reads.
            let _closed_anyway = self.stream.set_zero_linger();
        } else if self.stream.shutdown().await.is_ok() {
            let mut sink = tokio::io::sink();
            let _ended_or_late = timeout(self.patience, tokio::io::copy(&mut self.stream, &mut sink)).await;
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stall } = &mut *self;
        let written = Pin::new(stream).poll_write_vectored(context, parts);
        if written.is_ready() {
            *stall = None;
            return written;
        }
        ready!(stall.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Otherwise hyper would copy each answer into a buffer of the connection's own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
