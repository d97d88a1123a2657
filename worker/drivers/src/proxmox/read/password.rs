//! Whether a VM has the job's password. What Proxmox stores is compared here, and goes no further.
//!
//! The configuration masks the password, but the generated user data has it as stored. An update stores a SHA-256
//! crypt hash. It stores the text itself if that is a hash already or the guest is Windows, and so does a create.

use sha_crypt::{PasswordVerifier, ShaCrypt, password_hash::Error};
use vmjobs_engine::Fault;
use vmjobs_schemas::Sensitive;

use super::deferred;
use crate::proxmox::{client::Client, model::Vm};

/// What a credential without `VM.Config.Cloudinit` is shown.
const MASK: &str = "**********";
/// Hashing takes time in proportion to both of these. Proxmox uses 5000 rounds, and its `crypt` takes no more bytes.
const MOST_ROUNDS: u32 = 20_000;
const MOST_BYTES: usize = 512;

/// `None` if there is no way to tell. A transient error is not that: a needless write could restart the VM.
pub async fn has_password(client: &Client, vm: &Vm, password: &Sensitive) -> Result<Option<bool>, Fault> {
    if vm.config.get("cipassword").is_none() {
        return Ok(Some(false));
    }
    // Older releases stage it, and the user data has what is in force.
    if vm.staged.contains("cipassword") {
        return Ok(None);
    }
    let Ok(user_data) = deferred(client.user_data(&vm.node, vm.id).await)? else { return Ok(None) };
    let password = password.clone();
    let comparing = tokio::task::spawn_blocking(move || {
        let stored = user_data.expose().lines().find_map(|line| line.strip_prefix("password: "))?;
        is_stored_as(password.expose(), stored)
    });
    Ok(comparing.await.ok().flatten())
}

fn is_stored_as(password: &str, stored: &str) -> Option<bool> {
    if stored == MASK {
        None
    } else if stored == password {
        Some(true)
    } else if stored.starts_with('$') {
        hashes_to(password, stored)
    } else {
        // The configuration file loses white space around a value, and garbles some letters.
        (password.is_ascii() && password.trim() == password).then_some(false)
    }
}

fn hashes_to(password: &str, hash: &str) -> Option<bool> {
    let mut rounds = hash.split('$').filter_map(|field| field.strip_prefix("rounds="));
    let is_cheap = rounds.all(|count| count.parse().is_ok_and(|count: u32| count <= MOST_ROUNDS));
    if !is_cheap || password.len() > MOST_BYTES {
        return None;
    }
    // The hash names its own algorithm.
    match ShaCrypt::default().verify_password(password.as_bytes(), hash) {
        Ok(()) => Some(true),
        Err(Error::PasswordInvalid) => Some(false),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `pässword`, by `openssl passwd`.
    const SHA_256: &str = "$5$aB/9Xx01$VjiUlI5c7A2JZD/74/Gt8FQpjW7JhE/GoTYQB3NkwR0";
    const SHA_512: &str = "$6$rounds=1000$salt$DNnGWyR87BHJVRF4CRGX3CANxtuzsozxbUHU2oqG.Z1zRdeS2SXx3K.zowU3vArlEsvyG6OqsJ.SzTjyDd7Ec.";

    #[test]
    fn a_password_is_compared_with_a_hash_or_with_text() {
        for stored in [SHA_256, SHA_512, "pässword"] {
            assert_eq!(is_stored_as("pässword", stored), Some(true), "{stored}");
            assert_eq!(is_stored_as(stored, stored), Some(true), "{stored}");
            assert_eq!(is_stored_as("password", stored), Some(false), "{stored}");
        }
    }

    #[test]
    fn what_is_masked_unknown_garbled_or_costly_is_not_compared() {
        let (costly, long) = (SHA_512.replace("=1000", "=999999999"), "x".repeat(MOST_BYTES + 1));
        for (password, stored) in [
            (MASK, MASK),
            ("password", "$y$j9T$salt$hash"),
            ("password", "$5$"),
            ("password", &costly),
            (&long, SHA_256),
            ("password ", "password"),
            ("pässword", "pÃ¤ssword"),
        ] {
            assert_eq!(is_stored_as(password, stored), None, "{stored}");
        }
    }
}
