//! The `webhook-signature` header of Standard Webhooks.

use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::ExposeSecret;
use sha2::Sha256;
use vmjobs_plumbing::secret::Secret;

/// One signature for each secret, so that a receiver that knows any of them is content.
pub fn sign(secrets: &[Secret], id: &str, timestamp: i64, body: &[u8]) -> anyhow::Result<String> {
    let sign = |secret: &Secret| {
        let key =
            key(secret.read()?.expose_secret()).context("expected `whsec_` and 24 to 64 bytes in base64")?;
        let mac = Hmac::<Sha256>::new_from_slice(&key)?
            .chain_update(format!("{id}.{timestamp}."))
            .chain_update(body);
        Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
    };
    Ok(secrets.iter().map(sign).collect::<anyhow::Result<Vec<_>>>()?.join(" "))
}

fn key(secret: &str) -> Option<Vec<u8>> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok()?;
    (24..=64).contains(&key.len()).then_some(key)
}
