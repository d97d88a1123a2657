//! A job is never repeated only as long as Redis keeps what it acknowledged.

use std::collections::HashMap;

use super::{client::Store, error::Error};

const NEEDED: [(&str, &str, &str); 3] = [
    ("appendonly", "yes", "a restart loses recent writes"),
    ("appendfsync", "always", "a power cut loses recent writes"),
    ("maxmemory-policy", "noeviction", "records can be evicted"),
];

impl Store {
    /// The ways in which this Redis may forget. An error means that it cannot be used at all.
    pub async fn durability_warnings(&self) -> Result<Vec<String>, Error> {
        match self.targets().await {
            Ok(_) | Err(Error::NoEpoch | Error::EarlierFormat) => {}
            Err(error) => return Err(error),
        }
        let connection = &self.runner.connection;
        let mut warnings = Vec::new();
        for (setting, needed, otherwise) in NEEDED {
            let asked = connection.query(redis::pipe().cmd("CONFIG").arg("GET").arg(setting)).await;
            let found = asked.ok().and_then(|(mut found,): (HashMap<String, String>,)| found.remove(setting));
            match found {
                Some(found) if found == needed => {}
                Some(found) => warnings.push(format!(
                    "Redis may forget, and jobs may then be repeated: with `{setting} {found}`, {otherwise}; \
                     set it to `{needed}`"
                )),
                None => {
                    warnings.push(format!("cannot read Redis's `{setting}`; make sure that it is `{needed}`"))
                }
            }
        }
        if connection.uses_sentinel() && connection.wait_replicas == 0 {
            warnings.push(
                "Redis may forget in a failover, and jobs may then be repeated: set `wait_replicas`".into(),
            );
        }
        Ok(warnings)
    }
}
