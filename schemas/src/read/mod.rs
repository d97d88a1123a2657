//! From bytes to typed values: strict about meaning, lenient about spelling.

mod file;
mod json;
mod outline;
mod remains;
mod typed;

pub use self::{
    file::{FileError, decode_text, read_file, read_file_with},
    json::read_json,
    remains::Remains,
    typed::from_value,
};
