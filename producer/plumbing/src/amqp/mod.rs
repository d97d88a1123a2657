//! What producers and workers share of RabbitMQ: how to reach it, what to declare on it, and how to
//! publish so that nothing is lost.

mod brokers;
mod connection;
mod error;
mod node;
pub mod probe;
mod publisher;
pub mod topology;
pub mod wire;

pub use self::{
    brokers::Brokers,
    connection::OwnedConnection,
    error::Error,
    node::Node,
    publisher::{Message, PERSISTENT, PublishResult, Publisher},
};
