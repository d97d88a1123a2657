//! RabbitMQ as transport: connections, queues and headers. It knows nothing of Redis, and decides nothing about
//! a job.

mod channel;
mod connection;
mod dead;
mod feed;
pub mod headers;
mod sender;
pub mod webhook_queue;

pub use self::{
    channel::{CONFIRM_DEADLINE, acknowledge, next_batch, publish_all, publish_each, subscribe},
    connection::{Broker, close},
    dead::DeadQueue,
    feed::{EventFeed, FeedSubscriber},
    sender::Sender,
};
