//! A target's settings, and the hosts that they name.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;
use vmjobs_schemas::{Code, Failure, Problem};

use super::{host::Host, session::Sessions};
use crate::common::Context;

/// A libvirt target's part of the configuration.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The libvirt URI of the target's one host.
    pub url: Option<String>,
    /// In place of `url`: several hosts, by the names that jobs call them.
    pub nodes: BTreeMap<String, Node>,
    /// The storage pool for images and new disks, where a job names none. By default `default`.
    pub pool: Option<String>,
}

/// One of several hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Its libvirt URI.
    pub url: String,
    /// Where other hosts send a guest's memory to reach this one. By default its host name.
    pub migrate_uri: Option<String>,
}

/// The hosts among which a VM is looked for.
pub struct Target {
    pub hosts: Vec<Host>,
    /// Where images and new disks are, unless a spec says.
    pub pool: String,
}

/// ssh would otherwise ask on the worker's terminal, and with none try empty passwords, for which hosts ban a client.
fn without_prompts(url: String, parsed: &Url) -> String {
    if !parsed.scheme().ends_with("+ssh") || parsed.query_pairs().any(|(name, _)| name == "no_tty") {
        return url;
    }
    format!("{url}{}no_tty=1", if parsed.query().is_some() { '&' } else { '?' })
}

impl Target {
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let host = |name: Option<String>, Node { url, migrate_uri }| {
            let parsed = Url::parse(&url).map_err(|error| {
                Problem::at(
                    "url",
                    format_args!("expected a libvirt URI such as qemu+ssh://kvm1/system: {error}"),
                )
            })?;
            if parsed.password().is_some() {
                return Err(Problem::at(
                    "url",
                    "libvirt takes no password in a URI; use a key or an `authfile`",
                ));
            }
            let name = name.unwrap_or_else(|| parsed.host_str().unwrap_or("localhost").into());
            let url = without_prompts(url, &parsed);
            Ok(Host { name, url, migrate_uri, context: context.clone(), sessions: Sessions::default() })
        };
        let hosts = match (settings.url, settings.nodes.is_empty()) {
            (Some(url), true) => vec![host(None, Node { url, migrate_uri: None })?],
            (None, false) => (settings.nodes.into_iter())
                .map(|(name, node)| {
                    host(Some(name.clone()), node).map_err(|it| it.within(name).within("nodes"))
                })
                .collect::<Result<_, _>>()?,
            _ => return Err(Problem::at("url", "give either `url` or `nodes`")),
        };
        Ok(Self { hosts, pool: settings.pool.unwrap_or_else(|| "default".into()) })
    }

    pub fn host(&self, name: &str) -> Result<&Host, Failure> {
        let missing = || Failure::new(Code::NotFound, format_args!("this worker has no node `{name}`"));
        self.hosts.iter().find(|host| host.name == name).ok_or_else(missing)
    }
}
