//! Where vmjobs is, for the commands that talk to it.

use std::path::PathBuf;

use secrecy::ExposeSecret;
use vmjobs::{Builder, Client, Namespace, Owner, http};
use vmjobs_plumbing::secret;
use vmjobs_schemas::Period;

use crate::exit::Failure;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Service {
    /// A worker, as http(s)://host:9464, or the broker, as amqp(s)://user:password@host; several with commas between
    #[arg(long, global = true, env = "VMJOBS_URL", hide_env_values = true)]
    url: Option<String>,
    /// The client's token, for HTTP
    #[arg(long, global = true, env = "VMJOBS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, in place of --token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The owner whose jobs, batches and VMs are meant, and for whom jobs are submitted
    #[arg(long, global = true, env = "VMJOBS_OWNER", value_name = "NAME")]
    pub owner: Option<Owner>,
    /// The workers' namespace, for AMQP
    #[arg(long, global = true, env = "VMJOBS_NAMESPACE", default_value_t)]
    namespace: Namespace,
    /// A PEM file of certificates to trust, besides the system's
    #[arg(long, global = true, env = "VMJOBS_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A PEM certificate to show a broker that asks for one
    #[arg(long, global = true, env = "VMJOBS_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, global = true, env = "VMJOBS_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// How long to keep trying for the first connection
    #[arg(long, global = true, default_value = "5s", value_name = "TIME")]
    connect_timeout: Period,
    /// How long an outage may last after that
    #[arg(long, global = true, default_value = "2m", value_name = "TIME")]
    patience: Period,
}

impl Service {
    pub fn is_http(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.trim_start().to_lowercase().starts_with("http"))
    }

    pub fn api(&self) -> Result<http::Client, Failure> {
        let Some(urls) = self.url.as_ref().filter(|_| self.is_http()) else {
            let advice =
                "this needs a worker's HTTP API: set --url or VMJOBS_URL to http://host:9464, or https://…";
            return Err(Failure::bad_input([advice]));
        };
        let from_file = self.token_file.as_deref().map(secret::read_file).transpose();
        let from_file = from_file.map_err(|error| Failure::bad_input([error]))?;
        let token = from_file.as_ref().map(ExposeSecret::expose_secret).or(self.token.as_deref());
        let mut builder =
            http::Client::builder([urls]).first_patience(self.connect_timeout.0).patience(self.patience.0);
        if let Some(token) = token.filter(|token| !token.trim().is_empty()) {
            builder = builder.token(token);
        }
        if let Some(path) = &self.ca_file {
            builder = builder.ca_file(path);
        }
        Ok(builder.build()?.for_owner(self.owner.clone()))
    }

    pub async fn connect(&self, adjust: impl FnOnce(Builder) -> Builder) -> Result<Client, Failure> {
        let Some(url) = &self.url else {
            return Err(Failure::bad_input([
                "say where a worker or the broker is, with --url or VMJOBS_URL",
            ]));
        };
        let mut builder = Client::builder([url])
            .name("vmjobs command")
            .namespace(self.namespace.clone())
            .patience(self.patience.0);
        if let Some(path) = &self.ca_file {
            builder = builder.ca_file(path);
        }
        match (&self.cert_file, &self.key_file) {
            (Some(certificate), Some(key)) => builder = builder.client_certificate(certificate, key),
            (None, None) => {}
            _ => return Err(Failure::bad_input(["give both --cert-file and --key-file"])),
        }
        Ok(adjust(builder).connect(self.connect_timeout.0).await?)
    }
}
