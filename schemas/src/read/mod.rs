//! From bytes to typed values: strict about meaning, lenient about spelling. Nothing here knows what a job is.

mod json;
mod typed;

pub(crate) use self::json::{Strict, without_bom};
pub use self::{json::read_json, typed::from_value};
