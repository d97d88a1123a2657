//! A prefetch in bytes, which RabbitMQ lacks.
//!
//! While a paced consumer has too much that it has not acknowledged, its socket is not read, and the rest of its
//! prefetch waits in the broker. That holds up the whole connection, so such a consumer needs one of its own.

use std::{collections::VecDeque, task::Waker};

use lapin::protocol::constants::{FRAME_BODY, FRAME_METHOD};

use super::frame::Frame;

/// Many times the largest body, so the consumer always has a whole message to go on with.
const MOST_BYTES: usize = 16 << 20;

/// The class and method ids of what settles deliveries.
const ACK: [u8; 4] = [0, 60, 0, 80];
const CLOSE_CHANNEL: [u8; 4] = [0, 20, 0, 40];
const CLOSE_CONNECTION: [u8; 4] = [0, 10, 0, 50];

#[derive(Default)]
pub(super) struct Window {
    /// The tag and size of each delivery that is not acknowledged, oldest first.
    deliveries: VecDeque<(u64, usize)>,
    bytes: usize,
    /// The answer to a close comes behind all that was prefetched, which the broker then takes back.
    pub is_closing: bool,
    reader: Option<Waker>,
}

impl Window {
    pub fn begin_delivery(&mut self, tag: u64) {
        self.deliveries.push_back((tag, 0));
    }

    /// For a frame that has been passed to lapin.
    pub fn note_received(&mut self, frame: Frame<'_>) {
        if let Some((_, size)) = self.deliveries.back_mut().filter(|_| frame.kind == FRAME_BODY) {
            *size += frame.payload.len();
            self.bytes += frame.payload.len();
        }
    }

    /// A paced consumer acknowledges in order, so an ack also covers all before it.
    pub fn note_sent(&mut self, frame: Frame<'_>) {
        match frame.payload.split_first_chunk().filter(|_| frame.kind == FRAME_METHOD) {
            Some((&ACK, arguments)) => {
                let last = arguments.first_chunk().copied().map_or(0, u64::from_be_bytes);
                let settled = self.deliveries.partition_point(|(tag, _)| *tag <= last);
                self.bytes -= self.deliveries.drain(..settled).map(|(_, size)| size).sum::<usize>();
            }
            Some((&(CLOSE_CHANNEL | CLOSE_CONNECTION), _)) => self.is_closing = true,
            _ => return,
        }
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    /// If it is not, `reader` is woken when it may be.
    pub fn is_open(&mut self, reader: &Waker) -> bool {
        let is_open = self.is_closing || self.bytes < MOST_BYTES;
        if !is_open {
            self.reader = Some(reader.clone());
        }
        is_open
    }
}
