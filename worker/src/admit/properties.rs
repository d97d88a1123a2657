//! The AMQP properties that let the broker reorder or drop a job.
//!
//! By the time a worker sees such a job it may have overtaken others, or they it, and nothing says which. So it is
//! always rejected, and its sender learns that at the first try. A job that the broker did drop is rejected too,
//! where a policy has the intake queue hand it on.

use lapin::message::Delivery;
use vmjobs_schemas::{Code, Failure};

use crate::{
    broker::{
        Sender,
        headers::{DROPPED_HEADER, header},
    },
    publish::Outgoing,
    store::Store,
};

/// What clients send when they are given none: Spring AMQP the first, and those of AMQP 1.0 the second.
const DEFAULT_PRIORITIES: [u8; 2] = [0, 4];

/// Why the job in this message may not be admitted, unless it has been already.
pub fn refusal(delivery: &Delivery) -> Option<Failure> {
    let properties = &delivery.properties;
    let cause = if let Some(reason) = header(delivery, DROPPED_HEADER) {
        format!(
            "RabbitMQ dropped the job from the intake queue ({reason:.20}), so later ones may have run; \
             publish it with no `expiration`, and look at the queue's policy"
        )
    } else if properties.expiration().is_some() {
        "the AMQP property `expiration` lets RabbitMQ drop the job with no result; use the job's `expires_at`"
            .into()
    } else if properties.priority().is_some_and(|priority| !DEFAULT_PRIORITIES.contains(&priority)) {
        "the AMQP property `priority` lets RabbitMQ reorder a VM's jobs; use the job's `priority`".into()
    } else {
        return None;
    };
    Some(Failure::new(Code::InvalidJob, cause))
}

/// Sends a message that the intake queue dropped there again, marked so that it is rejected.
pub fn return_dropped(delivery: &Delivery, store: &Store, outgoing: &mut Outgoing<'_>) {
    let (key, reason) = (store.seal_key(), header(delivery, "x-first-death-reason").unwrap_or("unknown"));
    outgoing.return_to_intake(delivery, Sender::of(delivery, &key).as_ref(), &key, reason);
}
