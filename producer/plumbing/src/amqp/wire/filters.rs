//! What is done to each frame.

use std::collections::HashMap;

use lapin::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_METHOD};

use super::{
    content_header::{ContentHeader, short_string},
    frame::Frame,
    window::Window,
};

/// The consumer tag that asks for bodies to be cut. lapin holds every prefetched message in memory, and RabbitMQ
/// limits a prefetch only by count.
pub const CUT_BODIES: &str = "vmjobs.cut-bodies";
/// Likewise, but not what was sent straight to the queue, as the workers' copies are.
pub const CUT_FORWARDED: &str = "vmjobs.cut-forwarded";
/// Like [`CUT_BODIES`], with a limit on the bytes of all messages that are not acknowledged. Its consumer must be the
/// only user of its connection, and acknowledge in order.
pub const PACED: &str = "vmjobs.paced";
/// More than any job has, so a body that was cut is never taken for one.
pub const MOST_BODY_BYTES: usize = vmjobs_schemas::limits::JOB_BYTES + (128 << 10);

/// The class and method ids with which a message arrives.
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];

/// Cleans the frames that come from the broker.
#[derive(Default)]
pub(super) struct Inbound {
    /// By channel, how much more may pass of the body that is arriving, if it is to be cut.
    room: HashMap<u16, usize>,
    pub window: Window,
    /// The message that is arriving is for a paced consumer that has gone.
    is_discarding: bool,
}

impl Inbound {
    pub fn clean(&mut self, frame: Frame<'_>, out: &mut Vec<u8>) {
        match frame.kind {
            FRAME_METHOD => self.clean_method(frame, out),
            FRAME_HEADER | FRAME_BODY if self.is_discarding => {}
            FRAME_HEADER => {
                let Some(mut header) = ContentHeader::read(frame.payload) else { return frame.write(out) };
                if let Some(room) = self.room.get(&frame.channel) {
                    header.body_size = header.body_size.min(*room as u64);
                }
                Frame { payload: &header.for_lapin(), ..frame }.write(out);
            }
            FRAME_BODY => match self.room.get_mut(&frame.channel) {
                None => frame.write(out),
                Some(0) => {}
                Some(room) => {
                    let payload = &frame.payload[..frame.payload.len().min(*room)];
                    *room -= payload.len();
                    let cut = Frame { payload, ..frame };
                    self.window.note_received(cut);
                    cut.write(out);
                }
            },
            _ => frame.write(out),
        }
    }

    fn clean_method(&mut self, frame: Frame<'_>, out: &mut Vec<u8>) {
        let envelope = Envelope::read(frame.payload);
        let is_paced = envelope.as_ref().is_some_and(|envelope| envelope.consumer_tag == PACED.as_bytes());
        self.is_discarding = is_paced && self.window.is_closing;
        if self.is_discarding {
            return;
        }
        frame.write(out);
        self.room.remove(&frame.channel);
        let Some(envelope) = envelope else { return };
        if is_paced {
            self.window.begin_delivery(envelope.delivery_tag);
        }
        if is_paced
            || envelope.consumer_tag == CUT_BODIES.as_bytes()
            || envelope.consumer_tag == CUT_FORWARDED.as_bytes() && !envelope.exchange.is_empty()
        {
            self.room.insert(frame.channel, MOST_BODY_BYTES);
        }
        if str::from_utf8(envelope.routing_key).is_err() {
            let end = out.len() - 1 - envelope.bytes_after;
            let key = &mut out[end - envelope.routing_key.len()..end];
            key.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        }
    }
}

/// Puts a binary correlation id back in its place, in a frame that goes to the broker.
pub(super) fn restore_outbound(frame: Frame<'_>, out: &mut Vec<u8>) {
    let restored = || ContentHeader::read(frame.payload)?.with_binary_id_restored();
    match (frame.kind == FRAME_HEADER).then(restored).flatten() {
        Some(payload) => Frame { payload: &payload, ..frame }.write(out),
        None => frame.write(out),
    }
}

/// The method that comes before a message.
struct Envelope<'a> {
    consumer_tag: &'a [u8],
    delivery_tag: u64,
    exchange: &'a [u8],
    routing_key: &'a [u8],
    /// How much of the payload follows the routing key.
    bytes_after: usize,
}

impl<'a> Envelope<'a> {
    fn read(payload: &'a [u8]) -> Option<Self> {
        let (method, mut rest) = payload.split_first_chunk::<4>()?;
        let consumer_tag = match *method {
            DELIVER => short_string(&mut rest)?,
            GET_OK => &[],
            _ => return None,
        };
        let (&[delivery_tag @ .., _redelivered], mut rest) = rest.split_first_chunk::<9>()?;
        let delivery_tag = u64::from_be_bytes(delivery_tag);
        let exchange = short_string(&mut rest)?;
        let routing_key = short_string(&mut rest)?;
        Some(Self { consumer_tag, delivery_tag, exchange, routing_key, bytes_after: rest.len() })
    }
}
