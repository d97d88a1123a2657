//! What virsh prints.

use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

/// What one command printed.
pub type Answer = Result<String, Fault>;

/// The answer, or `None` if libvirt says that there is no such thing.
pub fn found(answer: Answer) -> Result<Option<String>, Fault> {
    match answer {
        Err(Fault::Permanent(failure)) if failure.code == Code::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

/// The value on the line `name: value` of a listing.
pub fn field<'a>(listing: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = listing.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(other, _)| other.trim() == name).map(|(_, value)| value.trim())
}

/// The lines of a listing of names.
pub fn names(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().map(str::trim_end).filter(|name| !name.is_empty())
}
