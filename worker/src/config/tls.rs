//! The certificates for RabbitMQ, for Redis and for HTTPS, whose settings differ only in their prefix.

use std::path::Path;

use vmjobs_plumbing::{
    secret::Secret,
    tls::{CaFile, ClientTls, Identity},
};
use vmjobs_schemas::Problem;

/// Checks the files as they are now, so that a mistake shows at start-up and under its setting's name.
pub fn client_tls(
    prefix: &str,
    ca_file: Option<&Path>,
    certificate: Option<&Secret>,
    key: Option<&Secret>,
) -> Result<ClientTls, Problem> {
    let tls =
        ClientTls { ca_file: ca_file.map(Path::to_owned), identity: identity(prefix, certificate, key)? };
    ca_file
        .map(CaFile::read)
        .transpose()
        .map_err(|cause| Problem::new(cause).within(format!("{prefix}_ca_file")))?;
    Ok(tls)
}

pub fn identity(
    prefix: &str,
    certificate: Option<&Secret>,
    key: Option<&Secret>,
) -> Result<Option<Identity>, Problem> {
    let identity = match (certificate.cloned(), key.cloned()) {
        (Some(certificate), Some(key)) => Identity { certificate, key },
        (None, None) => return Ok(None),
        _ => return Err(Problem::new(format!("give both `{prefix}_cert_file` and `{prefix}_key_file`"))),
    };
    identity.certified_key().map_err(|cause| Problem::new(cause).within(format!("{prefix}_cert_file")))?;
    Ok(Some(identity))
}
