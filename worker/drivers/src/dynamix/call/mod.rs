//! Making a write, and learning from the compute what became of it.

mod evidence;
mod form;
mod poll;
mod probe;
mod send;

pub use self::{
    poll::poll,
    probe::probe,
    send::{prepare, send},
};
