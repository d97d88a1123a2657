//! A target's part of the configuration.

use serde::Deserialize;
use url::Url;
use vmjobs_plumbing::secret::Secret;

/// A Compute Engine target. It needs `key` or `default_credentials`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The project's id.
    pub project: String,
    /// The zone, such as `europe-west4-a`.
    pub zone: String,
    /// A service account's key, as the JSON that Google issues.
    pub key: Option<Secret>,
    /// Use Application Default Credentials in place of a key.
    #[serde(default)]
    pub default_credentials: bool,
    /// The API's address. By default `https://compute.googleapis.com`.
    pub url: Option<Url>,
}
