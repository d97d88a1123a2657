//! Which cluster and namespace a target's settings lead to.

use vmjobs_engine::{Fault, Installation};

use super::client::Client;
use super::object::text;

/// Every service account may read the keys that sign the cluster's tokens. A user may be allowed the namespace.
pub async fn installation(client: &Client) -> Result<Installation, Fault> {
    let namespace = &client.namespace;
    let mut ids = Vec::new();
    for path in ["/openid/v1/jwks".to_owned(), format!("/api/v1/namespaces/{namespace}")] {
        let found = match client.fetch(&path, &[]).await {
            Err(Fault::Permanent(_)) => continue,
            found => found?,
        };
        for key in found["keys"].as_array().into_iter().flatten() {
            ids.push(format!("{namespace} under the key {}", text(&key["kid"])));
        }
        ids.extend(found["metadata"]["uid"].as_str().map(String::from));
    }
    Ok(Installation::new(ids, [format!("{} namespace {namespace}", client.address()?)]))
}
