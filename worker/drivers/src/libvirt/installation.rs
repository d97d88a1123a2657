//! Which hosts a target's URIs lead to.
//!
//! A host is known by the UUID of the target's storage pool. Its own UUID will not serve: on a machine whose
//! firmware gives none, libvirt makes up another at each start.

use url::Url;
use vmjobs_engine::{Fault, Installation};

use super::client::{Command, Host, Target};
use crate::common::gather_ids;

pub async fn of(target: &Target) -> Result<Installation, Fault> {
    let (mut questions, mut addresses) = (Vec::new(), Vec::new());
    for host in &target.hosts {
        questions.push(pool_uuid(host, &target.pool));
        addresses.extend(address(&host.url));
    }
    Ok(Installation::new(gather_ids(questions).await?, addresses))
}

async fn pool_uuid(host: &Host, pool: &str) -> Result<Option<String>, Fault> {
    // A missing pool is the command's own error, and a host that cannot be reached that of the whole read.
    let [answer] = host.read_each([Command::new("pool-uuid").with("pool", pool)]).await?;
    Ok(answer.ok().map(|uuid| uuid.trim().to_owned()).filter(|uuid| !uuid.is_empty()))
}

fn address(uri: &str) -> Option<String> {
    let uri = Url::parse(uri).ok()?;
    Some(format!("{}{}", uri.host_str().unwrap_or("localhost"), uri.path()))
}
