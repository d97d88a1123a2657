//! A socket that passes each whole frame through [`filters`](super::filters), in both directions.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{AsyncRead, AsyncWrite};

use super::{
    filters::{Inbound, restore_outbound},
    frame::Frame,
};

const READ_BYTES: usize = 64 << 10;

pub(super) struct CleanStream<S> {
    socket: S,
    scratch: Box<[u8]>,
    inbound: Inbound,
    reading: Buffer,
    writing: Buffer,
}

/// The bytes of one direction.
#[derive(Default)]
struct Buffer {
    /// The start of a frame.
    partial: Vec<u8>,
    /// What is to be passed on, of which `passed` bytes have been.
    ready: Vec<u8>,
    passed: usize,
}

impl Buffer {
    /// `rewrite` appends whatever takes a frame's place.
    fn push(&mut self, bytes: &[u8], mut rewrite: impl FnMut(Frame<'_>, &mut Vec<u8>)) {
        self.partial.extend_from_slice(bytes);
        let mut rest = self.partial.as_slice();
        while let Some((frame, after)) = Frame::split(rest) {
            rewrite(frame, &mut self.ready);
            rest = after;
        }
        // The protocol header, or a peer that does not speak AMQP, which is for lapin to report.
        if !Frame::may_begin(rest) {
            self.ready.extend_from_slice(rest);
            rest = &[];
        }
        let used = self.partial.len() - rest.len();
        self.partial.drain(..used);
    }

    fn waiting(&self) -> &[u8] {
        &self.ready[self.passed..]
    }

    fn advance(&mut self, count: usize) {
        self.passed += count;
        if self.passed == self.ready.len() {
            self.ready.clear();
            self.passed = 0;
        }
    }
}

impl<S> CleanStream<S> {
    pub(super) fn new(socket: S) -> Self {
        Self {
            socket,
            scratch: vec![0; READ_BYTES].into(),
            inbound: Inbound::default(),
            reading: Buffer::default(),
            writing: Buffer::default(),
        }
    }
}

impl<S: AsyncWrite + Unpin> CleanStream<S> {
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.writing.waiting().is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, self.writing.waiting()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.writing.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CleanStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, scratch, inbound, reading, .. } = self.get_mut();
        while reading.waiting().is_empty() {
            if !inbound.window.is_open(context.waker()) {
                return Poll::Pending;
            }
            match ready!(Pin::new(&mut *socket).poll_read(context, scratch))? {
                0 => return Poll::Ready(Ok(0)),
                read => reading.push(&scratch[..read], |frame, out| inbound.clean(frame, out)),
            }
        }
        let count = reading.waiting().len().min(into.len());
        into[..count].copy_from_slice(&reading.waiting()[..count]);
        reading.advance(count);
        Poll::Ready(Ok(count))
    }
}

/// Like a TLS stream, it sends nothing until it is flushed or written to again.
impl<S: AsyncWrite + Unpin> AsyncWrite for CleanStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(context))?;
        let Self { inbound, writing, .. } = &mut *self;
        writing.push(bytes, |frame, out| {
            inbound.window.note_sent(frame);
            restore_outbound(frame, out);
        });
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.socket).poll_close(context)
    }
}

#[cfg(test)]
mod tests {
    use futures::{AsyncReadExt, AsyncWriteExt, FutureExt, io::Cursor};

    use super::{
        super::{CUT_FORWARDED, MOST_BODY_BYTES, PACED},
        *,
    };

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        Frame { kind, channel: 1, payload }.write(&mut bytes);
        bytes
    }

    fn cleaned<'a>(reads: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let (mut buffer, mut inbound) = (Buffer::default(), Inbound::default());
        reads.for_each(|bytes| buffer.push(bytes, |frame, out| inbound.clean(frame, out)));
        buffer.ready
    }

    #[test]
    fn a_routing_key_that_is_no_text_is_mended_however_the_bytes_arrive() {
        let delivery = |key: &[u8]| {
            let method = frame(1, &[&[0, 60, 0, 60, 1, b't'][..], &[0; 9], &[1, b'x', 2], key].concat());
            let header = frame(2, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0]);
            [method, frame(8, b""), header, frame(3, b"AMQP")].concat()
        };
        let sent = delivery(b"\xffa");
        for size in 1..=sent.len() {
            assert_eq!(cleaned(sent.chunks(size)), delivery(b"?a"), "in reads of {size}");
        }
    }

    #[test]
    fn a_consumer_of_copies_has_only_what_came_through_an_exchange_cut() {
        let arrives_whole = |exchange: &[u8]| {
            let (tag, size) = (CUT_FORWARDED.as_bytes(), MOST_BODY_BYTES + 1);
            let lengths = [tag.len() as u8, exchange.len() as u8];
            let method = [&[0, 60, 0, 60, lengths[0]], tag, &[0; 9], &lengths[1..], exchange, &[0]].concat();
            let header = [&[0, 60, 0, 0][..], &(size as u64).to_be_bytes(), &[0, 0]].concat();
            let sent = [frame(1, &method), frame(2, &header), frame(3, &vec![0; size])].concat();
            cleaned([&sent[..]].into_iter()) == sent
        };
        assert!(arrives_whole(b"") && !arrives_whole(b"vmjobs.dropped"));
    }

    #[test]
    fn a_paced_consumer_gets_more_only_as_it_acknowledges_and_none_once_it_closes() {
        const MIB: usize = 1 << 20;
        let delivery = |tag: u64| {
            let method =
                [&[0, 60, 0, 60, PACED.len() as u8], PACED.as_bytes(), &tag.to_be_bytes(), &[0, 0, 0]]
                    .concat();
            let header = [&[0, 60, 0, 0][..], &(MIB as u64).to_be_bytes(), &[0, 0]].concat();
            [frame(1, &method), frame(2, &header), frame(3, &vec![0; MIB])].concat()
        };
        let mut stream = CleanStream::new(Cursor::new((1..=40).flat_map(delivery).collect::<Vec<_>>()));
        let mut read_after = |sent: &[u8]| {
            // Nothing is flushed, so the cursor is only read.
            stream.writing = Buffer::default();
            stream.write_all(sent).now_or_never().unwrap().unwrap();
            let mut received = Vec::new();
            let has_ended = stream.read_to_end(&mut received).now_or_never().is_some();
            (received.len() / MIB, has_ended)
        };
        assert_eq!(read_after(b""), (16, false));
        assert_eq!(read_after(&frame(8, b"")), (0, false));
        assert_eq!(
            read_after(&frame(1, &[&[0, 60, 0, 80][..], &3_u64.to_be_bytes(), &[1]].concat())),
            (3, false)
        );
        assert_eq!(read_after(&frame(1, &[0, 10, 0, 50])), (1, true), "only the one that had begun");
    }

    #[test]
    fn what_is_no_frame_is_passed_on_at_once() {
        for bytes in [&b"AMQP\0\0\x09\x01"[..], b"HTTP/1.1 400", b"\x15\x03\x03\x00\x02\x02\x0a"] {
            assert_eq!(cleaned([bytes].into_iter()), bytes);
        }
    }
}
