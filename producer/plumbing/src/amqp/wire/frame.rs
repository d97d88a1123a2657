//! One AMQP 0-9-1 frame.

use lapin::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn may_begin(bytes: &[u8]) -> bool {
        matches!(bytes.first(), None | Some(&(FRAME_METHOD | FRAME_HEADER | FRAME_BODY | FRAME_HEARTBEAT)))
    }

    /// The first frame, if it is whole, and what follows it.
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[kind, high, low, size @ ..], rest) = bytes.split_first_chunk::<7>()?;
        let (payload, rest) = rest.split_at_checked(u32::from_be_bytes(size) as usize)?;
        let frame = Self { kind, channel: u16::from_be_bytes([high, low]), payload };
        Some((frame, rest.get(1..)?)).filter(|_| Self::may_begin(bytes))
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.push(self.kind);
        out.extend_from_slice(&self.channel.to_be_bytes());
        out.extend_from_slice(&(self.payload.len() as u32).to_be_bytes());
        out.extend_from_slice(self.payload);
        out.push(FRAME_END);
    }
}
