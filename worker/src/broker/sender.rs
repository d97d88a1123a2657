//! Who sent a message, in a way that no producer can forge.
//!
//! RabbitMQ vouches for `user_id`, but only to the user who publishes. Where a worker publishes for
//! somebody else, it names them in a header and seals name and body with a key from Redis.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use lapin::{
    message::Delivery,
    types::{AMQPValue, FieldTable},
};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use super::headers::header;

const SENDER_HEADER: &str = "vmjobs-sender";
const SEAL_HEADER: &str = "vmjobs-seal";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sender {
    /// A client that called a worker, by its name.
    Http(String),
    /// A RabbitMQ user.
    Amqp(String),
}

impl Sender {
    pub fn of(delivery: &Delivery, key: &SecretString) -> Option<Self> {
        let validated = || delivery.properties.user_id().as_ref().map(|user| Self::Amqp(user.to_string()));
        Self::unseal(delivery, key).or_else(validated)
    }

    pub fn name(&self) -> &str {
        let (Self::Http(name) | Self::Amqp(name)) = self;
        name
    }

    /// Headers that make `body`, and no other, a message from this sender.
    pub fn seal(&self, body: &[u8], key: &SecretString) -> FieldTable {
        let seal = BASE64_STANDARD.encode(self.mac(body, key).finalize().into_bytes());
        let mut headers = FieldTable::default();
        headers.insert(SENDER_HEADER.into(), AMQPValue::LongString(self.to_string().into()));
        headers.insert(SEAL_HEADER.into(), AMQPValue::LongString(seal.into()));
        headers
    }

    fn unseal(delivery: &Delivery, key: &SecretString) -> Option<Self> {
        let claimed = match header(delivery, SENDER_HEADER)?.split_once(':')? {
            ("http", name) => Self::Http(name.into()),
            ("amqp", user) => Self::Amqp(user.into()),
            _ => return None,
        };
        let seal = BASE64_STANDARD.decode(header(delivery, SEAL_HEADER)?).ok()?;
        claimed.mac(&delivery.data, key).verify_slice(&seal).is_ok().then_some(claimed)
    }

    fn mac(&self, body: &[u8], key: &SecretString) -> Hmac<Sha256> {
        let sender = self.to_string();
        let mac =
            Hmac::new_from_slice(key.expose_secret().as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update(format!("{}:{sender}", sender.len())).chain_update(body)
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(name) => write!(f, "http:{name}"),
            Self::Amqp(user) => write!(f, "amqp:{user}"),
        }
    }
}
