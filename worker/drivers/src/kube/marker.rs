use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Names the objects that one run of a job makes.
pub struct Marker(pub Uuid);

impl Marker {
    /// A name of at most 55 characters, which leaves controllers room for their suffixes.
    pub fn name_for(&self, owner: &str, role: &str) -> String {
        let digest = Sha256::digest(format!("{}/{owner}/{role}", self.0));
        let start = |text: &str, length| text.chars().take(length).collect::<String>().replace('.', "-");
        format!("{}-{}-{}", start(owner, 29), start(role, 16), hex::encode(&digest[..4]))
    }

    /// Whether some job's [`name_for`](Self::name_for) gave `name` for this role.
    pub fn has_named(name: &str, role: &str) -> bool {
        name.rsplit_once(&format!("-{role}-"))
            .is_some_and(|(_, digest)| digest.len() == 8 && hex::decode(digest).is_ok())
    }
}
