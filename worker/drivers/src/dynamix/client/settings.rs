//! A target's table in the configuration.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;
use vmjobs_plumbing::{secret::Secret, settings::OneOrMany};
use vmjobs_schemas::Period;

/// A Dynamix target. It logs in with `app_id` and `app_secret`, a `jwt`, or `username` and `password`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The controller.
    pub url: Url,
    /// The resource groups that jobs may touch. New computes go in the first.
    pub rg_id: OneOrMany<u64>,
    /// The storage policy of new computes, on platform 4.6 and later.
    pub storage_policy_id: Option<u64>,
    /// The SSO service.
    pub sso_url: Option<Url>,
    /// The SSO application's id.
    pub app_id: Option<String>,
    /// The SSO application's secret.
    pub app_secret: Option<Secret>,
    /// A ready-made JWT.
    pub jwt: Option<Secret>,
    /// The legacy login's user.
    pub username: Option<String>,
    /// The legacy login's password.
    pub password: Option<Secret>,
    /// The authority that issued the controller's and the SSO service's certificates.
    pub ca_file: Option<PathBuf>,
    /// How long a call may go on running after its connection has dropped. By default 5 minutes.
    pub call_limit: Option<Period>,
}
