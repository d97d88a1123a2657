//! How an update stores `cipassword`. A create stores it as it is given.

use sha_crypt::{PasswordHasher, ShaCrypt};

use super::{dice::Dice, property::fits};

/// A SHA-256 crypt hash with a new salt, unless it is a hash already or the guest is Windows, which takes none.
pub fn as_stored(password: &str, os_type: Option<&str>, dice: &mut Dice) -> String {
    let is_windows = os_type.is_some_and(|os| os.starts_with('w'));
    if is_windows || fits!(password, r"\$([156]|2[ay])(\$(?u:.)+){2}") {
        return password.to_owned();
    }
    let hash = ShaCrypt::SHA256.hash_password_with_salt(password.as_bytes(), dice.word(6).as_bytes());
    // Proxmox leaves out the default.
    hash.expect("the salt is valid").as_str().replace("rounds=5000$", "")
}
