//! One write at the wire: getting it ready, making it, and finding out what became of it.

mod probe;
mod send;

pub use self::{
    probe::{poll, prepare, probe},
    send::send,
};
