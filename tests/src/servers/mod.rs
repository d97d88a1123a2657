//! Real RabbitMQ and Redis servers on loopback, started by `deploy/servers`.
//!
//! Most tests use the [`shared`] pair and keep apart by a [`random_namespace`]. A test that kills, blocks
//! or flushes a server starts its own, which goes away when it is dropped or the test process dies.
//! Everything here panics when it cannot do as asked.

mod backup;
mod broker;
mod minority;
mod proxy;
mod recipe;
mod redis;
mod sandbox;

use std::{env, sync::LazyLock};

pub use self::{
    backup::Backup,
    broker::{Broker, BrokerOptions, Cluster},
    proxy::Proxy,
    redis::{Redis, RedisOptions, Sentinels, valkey_is_installed},
};
use sandbox::Sandbox;

/// Servers that other tests are using at the same time.
#[derive(Debug)]
pub struct Shared {
    /// RabbitMQ, as a user who may do anything.
    pub amqp_url: String,
    /// Redis, which keeps what it acknowledged.
    pub redis_url: String,
    _own: Option<Sandbox>,
}

/// The servers that `tests/run` started. Under a plain `cargo test`, the first call starts a pair.
pub fn shared() -> &'static Shared {
    static SHARED: LazyLock<Shared> =
        LazyLock::new(|| match (env::var("VMJOBS_TEST_AMQP_URL"), env::var("VMJOBS_TEST_REDIS_URL")) {
            (Ok(amqp_url), Ok(redis_url)) => Shared { amqp_url, redis_url, _own: None },
            _ => start_pair(),
        });
    &SHARED
}

/// A namespace that no other test uses.
pub fn random_namespace() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple().to_string().split_off(20))
}

fn start_pair() -> Shared {
    let sandbox = Sandbox::new();
    let exports = sandbox.run_blocking("start");
    let url = |prefix| {
        let found = exports.lines().find_map(|line| line.strip_prefix(prefix));
        found.unwrap_or_else(|| panic!("no {prefix} in {exports}")).to_owned()
    };
    Shared { amqp_url: url("export AMQP_URL="), redis_url: url("export REDIS_URL="), _own: Some(sandbox) }
}
