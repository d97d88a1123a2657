//! Sends events to the endpoints in the configuration. Each has its own queue, so a slow one holds up no other.

mod deliver;
mod endpoint;
mod signature;

pub use self::{deliver::WebhookSender, endpoint::Endpoint};
