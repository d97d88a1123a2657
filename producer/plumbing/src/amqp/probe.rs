//! A message that is no job and that workers drop. Its confirm shows that a node can still reach the intake queue.
//!
//! A producer that only waits for results has no other way to know: it may do nothing but publish, and a node that is
//! cut off from its cluster keeps its connections open.

use lapin::{BasicProperties, message::Delivery};
use vmjobs_schemas::Namespace;

use super::Message;

const TYPE: &str = "vmjobs.probe";

/// One probe.
pub fn message(namespace: &Namespace) -> Message {
    Message {
        exchange: namespace.jobs().into(),
        routing_key: "".into(),
        mandatory: true,
        properties: BasicProperties::default().with_type(TYPE.into()),
        body: Vec::new(),
    }
}

/// Whether a message from the intake queue is one.
pub fn is_probe(delivery: &Delivery) -> bool {
    delivery.data.is_empty() && delivery.properties.kind().as_ref().is_some_and(|kind| kind.as_str() == TYPE)
}
