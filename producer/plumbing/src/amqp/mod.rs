//! What producers and workers share of RabbitMQ: how to reach it, what to declare on it, and how to
//! publish so that nothing is lost.

mod brokers;
mod error;
mod publisher;
pub mod topology;

pub use self::{
    brokers::Brokers,
    error::Error,
    publisher::{Message, PERSISTENT, PublishResult, Publisher},
};
