//! Where vmjobs is, for the commands that talk to it.

use std::path::PathBuf;

use vmjobs::{Client, Namespace, schemas::Period};

use crate::exit::Failure;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Service {
    /// amqp://user:password@host:5672/%2f, or amqps://…; for a cluster, several with commas between
    #[arg(long, global = true, env = "VMJOBS_URL", hide_env_values = true)]
    url: Option<String>,
    /// The workers' namespace
    #[arg(long, global = true, env = "VMJOBS_NAMESPACE", default_value_t)]
    namespace: Namespace,
    /// A PEM file of certificates to trust, besides the system's
    #[arg(long, global = true, env = "VMJOBS_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long to keep trying for the first connection
    #[arg(long, global = true, default_value = "5s", value_name = "TIME")]
    connect_timeout: Period,
    /// How long an outage may last after that
    #[arg(long, global = true, default_value = "2m", value_name = "TIME")]
    patience: Period,
}

impl Service {
    pub async fn connect(&self) -> Result<Client, Failure> {
        let Some(url) = &self.url else {
            return Err(Failure::bad_input(["say where the broker is, with --url or VMJOBS_URL"]));
        };
        let mut builder = Client::builder([url])
            .name("vmjobs command")
            .namespace(self.namespace.clone())
            .patience(self.patience.0);
        if let Some(path) = &self.ca_file {
            builder = builder.ca_file(path);
        }
        Ok(builder.connect(self.connect_timeout.0).await?)
    }
}
