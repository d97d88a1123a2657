//! RabbitMQ as transport: connections, queues and headers. It knows nothing of Redis, and decides nothing about
//! a job.

mod channel;
mod connection;
mod dead;
mod feed;
pub mod headers;
pub mod heartbeat;
mod layout;
mod management;
mod sender;
mod trim;
pub mod webhook_queue;
pub mod witness;

pub use self::{
    channel::{CONFIRM_DEADLINE, acknowledge, next_batch},
    connection::{Broker, CONNECT_DEADLINE, Link},
    dead::DeadQueue,
    feed::{EventFeed, FeedSubscriber, LiveEvent},
    layout::{Layout, require_event_queues},
    management::{Management, NodeReport, QueueReport},
    sender::Sender,
    trim::delete_oldest,
};
