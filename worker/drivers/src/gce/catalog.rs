//! What never changes, and is therefore asked for only once.

use std::{collections::HashMap, sync::OnceLock};

use parking_lot::Mutex;
use vmjobs_engine::Fault;

use super::{
    client::{Client, unless_refused},
    model::{MachineType, Project},
    version::Version,
};

#[derive(Default)]
pub struct Catalog {
    machine_types: Mutex<HashMap<String, MachineType>>,
    default_account: OnceLock<String>,
}

impl Catalog {
    pub async fn machine_type(&self, client: &Client, name: &str) -> Result<Option<MachineType>, Fault> {
        if let Some(known) = self.machine_types.lock().get(name) {
            return Ok(Some(known.clone()));
        }
        let found = client.get::<MachineType>(Version::V1, &client.place.machine_type(name)).await?;
        let found = found.filter(|found| !found.name.is_empty());
        if let Some(found) = &found {
            self.machine_types.lock().extend([name, &found.name].map(|name| (name.into(), found.clone())));
        }
        Ok(found)
    }

    /// The project's default service account, unless the project may not be read.
    pub async fn default_account(&self, client: &Client) -> Result<Option<String>, Fault> {
        if self.default_account.get().is_none() {
            let path = client.place.project();
            let project = unless_refused(client.get::<Project>(Version::V1, &path).await)?.flatten();
            if let Some(project) = project.filter(|project| !project.default_service_account.is_empty()) {
                self.default_account.get_or_init(|| project.default_service_account);
            }
        }
        Ok(self.default_account.get().cloned())
    }
}
