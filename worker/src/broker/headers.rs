//! The headers that workers put on messages, and reading and copying those of a delivery.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, generation::gen_value},
};
use vmjobs_plumbing::amqp::{PERSISTENT, wire};

/// On a held copy: its format, as JSON.
pub const HELD_HEADER: &str = "vmjobs-held";
/// On a message in the ledger: how far Redis had got when it was published.
pub const POSITION_HEADER: &str = "vmjobs-position";
/// On a message that only shows a recovery where a queue ends.
pub const END_HEADER: &str = "vmjobs-end";
/// On a dead message: why it was set aside.
pub const REASON_HEADER: &str = "vmjobs-reason";
/// On a dead message: the id by which an operator replays it.
pub const ID_HEADER: &str = "vmjobs-id";
/// On a dead message: who sent it.
pub const USER_HEADER: &str = "vmjobs-user";
/// On a job that is sent to the intake queue again: why the broker dropped it from there.
pub const DROPPED_HEADER: &str = "vmjobs-dropped";

/// The `reply_to` that asks for a direct reply. The broker puts an address in its place.
pub const DIRECT_REPLY: &str = "amq.rabbitmq.reply-to";

/// Of a sender's own headers. With ours and the other properties they fit the smallest frame, which has 8 KiB.
const MOST_COPIED_BYTES: usize = 4 << 10;

/// Whether a header is one that workers set.
pub fn is_ours(name: &str) -> bool {
    name.starts_with("vmjobs-")
}

/// The value of a header, if it is text.
pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a str> {
    match delivery.properties.headers().as_ref()?.inner().get(name)? {
        AMQPValue::LongString(text) => str::from_utf8(text.as_bytes()).ok(),
        AMQPValue::ShortString(text) => Some(text.as_str()),
        _ => None,
    }
}

/// Whether a message in the audit queue was dropped from the intake queue. A producer wrote its headers, so whatever
/// they say it is no held copy. Those all come through the default exchange.
pub fn was_dropped(delivery: &Delivery) -> bool {
    !delivery.exchange.as_str().is_empty()
}

/// The properties with which to publish a delivery again: `headers`, and those of its own that are `wanted`
/// and fit.
pub fn copied_properties(
    delivery: &Delivery,
    wanted: fn(&str) -> bool,
    mut headers: FieldTable,
) -> BasicProperties {
    let original = &delivery.properties;
    // The broker would act again on its own `x-` headers, and would route by CC and BCC.
    let is_kept = |name: &str| wanted(name) && !name.starts_with("x-") && !matches!(name, "CC" | "BCC");
    let mut room = MOST_COPIED_BYTES;
    for (name, value) in original.headers().iter().flatten().filter(|(name, _)| is_kept(name.as_str())) {
        let encoded = gen_value(value)(Vec::new().into()).map_or(usize::MAX, |encoded| encoded.write.len());
        let size = if is_ours(name.as_str()) { 0 } else { encoded.saturating_add(1 + name.as_str().len()) };
        if let Some(left) = room.checked_sub(size) {
            headers.insert(name.clone(), value.clone());
            room = left;
        }
    }
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    // Only a client that awaits direct replies may publish with this.
    let reply_to = original.reply_to().clone().filter(|to| to.as_str() != DIRECT_REPLY);
    let copied: [(_, fn(_, _) -> _); 6] = [
        (original.content_type(), BasicProperties::with_content_type),
        (original.content_encoding(), BasicProperties::with_content_encoding),
        (&reply_to, BasicProperties::with_reply_to),
        (original.message_id(), BasicProperties::with_message_id),
        (original.kind(), BasicProperties::with_type),
        (original.app_id(), BasicProperties::with_app_id),
    ];
    for (value, set) in copied {
        properties = value.iter().cloned().fold(properties, set);
    }
    wire::correlation_id(original).into_iter().fold(properties, wire::with_correlation_id)
}
