//! Plays a RabbitMQ node that is cut off from its cluster, by dropping frames of AMQP 0-9-1.
//!
//! As on a real one, logins, channels, heartbeats and declarations of what exists go on working. Whatever needs a
//! majority gets no answer: publishing, consuming, fetching and binding.

use std::collections::HashSet;

const PROTOCOL_HEADER: usize = 8;
const FRAME_HEADER: usize = 7;
const METHOD_FRAME: u8 = 1;

/// One direction of a connection.
#[derive(Default)]
pub(super) struct Frames {
    incomplete: Vec<u8>,
    /// The channels whose latest method was dropped. Its content goes with it.
    dropping: HashSet<[u8; 2]>,
}

impl Frames {
    /// The whole frames that have arrived with `bytes`, except those that a node which `is_cut_off` would not act on.
    pub(super) fn pass(&mut self, bytes: &[u8], is_cut_off: bool) -> Vec<u8> {
        self.incomplete.extend(bytes);
        let (mut passed, mut rest) = (Vec::new(), self.incomplete.as_slice());
        while let Some((frame, later)) = length(rest).and_then(|length| rest.split_at_checked(length)) {
            let channel = [frame[1], frame[2]];
            match frame[0] {
                METHOD_FRAME if is_cut_off && needs_majority(&frame[FRAME_HEADER..]) => {
                    self.dropping.insert(channel)
                }
                METHOD_FRAME => self.dropping.remove(&channel),
                _ => false,
            };
            if !self.dropping.contains(&channel) {
                passed.extend(frame);
            }
            rest = later;
        }
        self.incomplete = rest.to_vec();
        passed
    }
}

fn length(bytes: &[u8]) -> Option<usize> {
    match *bytes.first_chunk::<FRAME_HEADER>()? {
        [b'A', b'M', b'Q', b'P', ..] => Some(PROTOCOL_HEADER),
        [_, _, _, size @ ..] => Some(FRAME_HEADER + u32::from_be_bytes(size) as usize + 1),
    }
}

fn needs_majority(method: &[u8]) -> bool {
    const QUEUE: u8 = 50;
    const BASIC: u8 = 60;
    const DIRECT_REPLY: &[u8] = b"amq.rabbitmq.reply-to";
    match method {
        // consume
        [0, BASIC, 0, 20, ..] => !method.windows(DIRECT_REPLY.len()).any(|text| text == DIRECT_REPLY),
        // publish, deliver, get and ack; bind
        [0, BASIC, 0, 40 | 60 | 70 | 80, ..] | [0, QUEUE, 0, 20, ..] => true,
        _ => false,
    }
}
