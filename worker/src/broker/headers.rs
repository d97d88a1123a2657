//! The headers that workers put on messages, and reading and copying those of a delivery.

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable},
};
use vmjobs_plumbing::amqp::PERSISTENT;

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

/// The value of a header, if it is text.
pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a str> {
    match delivery.properties.headers().as_ref()?.inner().get(name)? {
        AMQPValue::LongString(text) => str::from_utf8(text.as_bytes()).ok(),
        AMQPValue::ShortString(text) => Some(text.as_str()),
        _ => None,
    }
}

/// The properties with which to publish a delivery again: `headers`, and those of its own that are `wanted`.
pub fn copied_properties(
    delivery: &Delivery,
    wanted: fn(&str) -> bool,
    mut headers: FieldTable,
) -> BasicProperties {
    let original = &delivery.properties;
    // The broker would act again on its own `x-` headers, and would route by CC and BCC.
    let is_kept = |name: &str| wanted(name) && !name.starts_with("x-") && !matches!(name, "CC" | "BCC");
    for (name, value) in original.headers().iter().flatten().filter(|(name, _)| is_kept(name.as_str())) {
        headers.insert(name.clone(), value.clone());
    }
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    let copied: [(_, fn(_, _) -> _); 7] = [
        (original.content_type(), BasicProperties::with_content_type),
        (original.content_encoding(), BasicProperties::with_content_encoding),
        (original.correlation_id(), BasicProperties::with_correlation_id),
        (original.reply_to(), BasicProperties::with_reply_to),
        (original.message_id(), BasicProperties::with_message_id),
        (original.kind(), BasicProperties::with_type),
        (original.app_id(), BasicProperties::with_app_id),
    ];
    for (value, set) in copied {
        properties = value.iter().cloned().fold(properties, set);
    }
    properties
}
