//! The certificates for RabbitMQ and for Redis, whose settings differ only in their prefix.

use std::path::Path;

use vmjobs_plumbing::{
    secret::Secret,
    tls::{BadTls, ClientTls, Identity},
};
use vmjobs_schemas::Problem;

/// Checks the files as they are now, so that a mistake shows at start-up and under its setting's name.
pub fn client_tls(
    prefix: &str,
    ca_file: Option<&Path>,
    certificate: Option<&Secret>,
    key: Option<&Secret>,
) -> Result<ClientTls, Problem> {
    let identity = match (certificate.cloned(), key.cloned()) {
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        (None, None) => None,
        _ => return Err(Problem::new(format!("give both `{prefix}_cert_file` and `{prefix}_key_file`"))),
    };
    let tls = ClientTls { ca_file: ca_file.map(Path::to_owned), identity };
    match tls.read() {
        Ok(_) => Ok(tls),
        Err(BadTls::Authorities(cause)) => Err(Problem::new(cause).within(format!("{prefix}_ca_file"))),
        Err(BadTls::Identity(cause)) => Err(Problem::new(cause).within(format!("{prefix}_cert_file"))),
    }
}
