//! How a target's settings lead to a cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{AuthInfo, Cluster, Config, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;
use vmjobs_plumbing::{secret::Secret, tls::CaFile};
use vmjobs_schemas::{Period, Problem};

/// A KubeVirt or Rancher target. With neither `kubeconfig` nor `url`, the worker uses the account of
/// the pod that it runs in.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where the VMs or clusters are.
    pub namespace: Option<String>,
    /// A kubeconfig file.
    pub kubeconfig: Option<PathBuf>,
    /// The context to take from it, in place of its current one.
    pub context: Option<String>,
    /// The API server, with any path prefix.
    pub url: Option<Url>,
    /// The bearer token for `url`.
    pub token: Option<Secret>,
    /// The authorities to trust for `url`, in place of the operating system's.
    pub ca_file: Option<PathBuf>,
    /// KubeVirt: how long the cluster may keep failing at something before the job fails with its reason.
    pub patience: Option<Period>,
}

impl Settings {
    /// Reads the files that the settings name, as they are now.
    pub(super) fn load(&self) -> Result<Config, Problem> {
        let needs = [
            ("token", self.token.is_some(), "url", self.url.is_some()),
            ("ca_file", self.ca_file.is_some(), "url", self.url.is_some()),
            ("url", self.url.is_some(), "token", self.token.is_some()),
            ("context", self.context.is_some(), "kubeconfig", self.kubeconfig.is_some()),
        ];
        if let Some((field, _, other, _)) = needs.into_iter().find(|(_, given, _, also)| *given && !also) {
            return Err(Problem::at(field, format_args!("needs `{other}`")));
        }
        let mut config = match (&self.kubeconfig, &self.url) {
            (Some(_), Some(_)) => return Err(Problem::at("url", "give this or `kubeconfig`, not both")),
            (Some(path), None) => {
                self.read_kubeconfig(path).map_err(|problem| problem.within("kubeconfig"))?
            }
            (None, Some(url)) => self.point_at(url)?,
            (None, None) => Config::incluster().map_err(|error| {
                Problem::new(format_args!("give `kubeconfig` or `url`; the worker is not in a pod ({error})"))
            })?,
        };
        // kube would otherwise send a write again after a 503 or a 504, which may come after it took effect.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        Ok(config)
    }

    fn read_kubeconfig(&self, path: &Path) -> Result<Config, Problem> {
        let problem = |error| match error {
            // The parser quotes the lines around the mistake, which may hold a token.
            KubeconfigError::Parse(_) => Problem::new(format_args!("{} is not a kubeconfig", path.display())),
            other => Problem::new(other),
        };
        let mut file = Kubeconfig::read_from(path).map_err(problem)?;
        file.clusters.iter_mut().filter_map(|it| it.cluster.as_mut()).for_each(tidy_cluster);
        file.current_context = self.context.clone().or(file.current_context);
        let context = file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
        let chosen = context.and_then(|it| it.context.as_ref()).map(|it| &it.cluster);
        let cluster = file.clusters.iter().find(|it| Some(&it.name) == chosen);
        if cluster.and_then(|it| it.cluster.as_ref()).is_some_and(|it| it.proxy_url.is_some()) {
            return Err(Problem::new("`proxy-url` is refused; give an address that needs no proxy"));
        }
        let mut config = Config::try_from(file).map_err(problem)?;
        if config.accept_invalid_certs {
            return Err(Problem::new(
                "`insecure-skip-tls-verify` is refused; give the cluster's certificate authority",
            ));
        }
        if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
            return Err(Problem::new("`server` is not an address such as https://k8s.example.com:6443"));
        }
        tidy_user(&mut config.auth_info);
        // An `HTTPS_PROXY` that is meant for other targets must not make this one unusable.
        config.proxy_url = None;
        Ok(config)
    }

    fn point_at(&self, url: &Url) -> Result<Config, Problem> {
        let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let address =
            url.as_str().parse().ok().filter(|_| is_plain && matches!(url.scheme(), "http" | "https"));
        let address = address
            .ok_or_else(|| Problem::at("url", "expected an address such as https://k8s.example.com:6443"))?;
        let mut config = Config::new(address);
        config.root_cert = match &self.ca_file {
            Some(path) => Some(authorities(path)?),
            None => (url.scheme() == "http").then(Vec::new),
        };
        Ok(config)
    }
}

/// kubectl takes all of these spellings, and the `kube` crate none.
fn tidy_cluster(cluster: &mut Cluster) {
    cluster.proxy_url.take_if(|url| url.is_empty());
    cluster.certificate_authority_data = cluster.certificate_authority_data.as_deref().and_then(unwrapped);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, "https://");
    }
}

fn tidy_user(user: &mut AuthInfo) {
    user.client_certificate_data = user.client_certificate_data.as_deref().and_then(unwrapped);
    user.client_key_data =
        user.client_key_data.as_ref().and_then(|key| unwrapped(key.expose_secret())).map(Into::into);
    // `kube` follows a token's file as it changes, but would send a line break with it. Such a token is given
    // inline, and so is read again when the cluster refuses it.
    if let Some(token) = user.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok()) {
        user.token = (token.trim() != token).then(|| token.trim().into());
    }
}

/// Base64 on one line, unless it is empty.
fn unwrapped(base64: &str) -> Option<String> {
    Some(String::from_iter(base64.split_whitespace())).filter(|base64| !base64.is_empty())
}

fn authorities(path: &Path) -> Result<Vec<Vec<u8>>, Problem> {
    let file = CaFile::read(path).map_err(|error| Problem::at("ca_file", error))?;
    Ok(file.certificates.iter().map(|certificate| certificate.to_vec()).collect())
}
