//! The client library, the `vmjobs` command and the servers helper, against real servers.

mod amqp;
mod command;
mod library;
mod outages;
pub mod rig;
mod servers;
