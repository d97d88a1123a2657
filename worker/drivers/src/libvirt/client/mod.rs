//! The wire: `virsh` processes, and their errors as faults.

mod answer;
mod command;
mod errors;
mod host;
mod pipe;
mod process;
mod session;
mod target;

pub use self::{
    answer::{Answer, field, found, names},
    command::Command,
    errors::{busy, local},
    host::Host,
    target::{Node, Settings, Target},
};
