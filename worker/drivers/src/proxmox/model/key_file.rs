//! A guest's `authorized_keys` files.
//!
//! The guest agent's calls carry a file as one character for each byte, and so does `content` here.

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone, Debug)]
pub struct KeyFile {
    pub path: String,
    pub content: String,
    /// Whether it is that of the account which cloud-init gives the VM's keys to.
    pub is_login: bool,
}

/// The part of a line that says which key it is, whatever its options and comment.
pub fn key_data(line: &str) -> Option<&str> {
    let is_comment = line.trim_start().starts_with('#');
    line.split_whitespace().find(|word| word.starts_with("AAAA")).filter(|_| !is_comment)
}

/// Whether a line holds a public key that is neither cut short nor of another type than it says.
pub fn is_whole_key(line: &str) -> bool {
    let Some(data) = key_data(line) else { return false };
    let Ok(bytes) = BASE64_STANDARD.decode(data) else { return false };
    let kind = line.split_whitespace().take_while(|word| *word != data).last().unwrap_or_default();
    // The data is a row of fields, each after its length. A certificate has bare numbers among them.
    let (mut rest, mut fields) = (&bytes[..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((field, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        fields.push(field);
        rest = after;
    }
    fields.len() > 1 && fields[0] == kind.as_bytes() && (rest.is_empty() || kind.contains("-cert-"))
}

impl KeyFile {
    /// Proxmox takes no more characters in one write.
    pub const LONGEST: usize = 60 * 1024;

    /// Its content without the `removed` keys, or `None` if it has none of them.
    ///
    /// The login gets the `wanted` ones at the same time, since cloud-init adds those only at the next start.
    pub fn without(&self, removed: &[String], wanted: &[String]) -> Option<String> {
        let is_removed = |line: &&str| key_data(line).is_some_and(|data| lists(removed, data));
        let (gone, kept): (Vec<_>, Vec<_>) = self.content.split_terminator('\n').partition(is_removed);
        if gone.is_empty() {
            return None;
        }
        let mut lines: Vec<_> = kept.into_iter().map(String::from).collect();
        for key in wanted.iter().filter(|_| self.is_login) {
            if key_data(key).is_some_and(|data| !lists(&lines, data)) {
                lines.push(key.bytes().map(char::from).collect());
            }
        }
        Some(lines.join("\n") + "\n")
    }
}

/// Whether any of the lines is for the key with this [data](key_data).
pub fn lists(lines: &[String], data: &str) -> bool {
    lines.iter().any(|line| key_data(line) == Some(data))
}
