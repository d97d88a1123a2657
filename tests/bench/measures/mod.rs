//! Each module answers one question, and prints its own tables.

pub mod admission;
pub mod backlog;
pub mod calls;
mod drain;
pub mod drift;
pub mod durability;
mod latency;
pub mod limits;
pub mod listing;
pub mod longest_script;
pub mod rivals;
pub mod scaling;
pub mod slow_tasks;
