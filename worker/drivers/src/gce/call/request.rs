//! The request that each write makes.

use reqwest::Method;
use serde_json::{Value, json};

use crate::gce::{
    client::Wire,
    model::overlay,
    place::Place,
    step::{Edit, Step, Write},
};

pub fn request<'a>(step: &'a Step, place: &Place) -> Wire<'a> {
    let instance = place.instance(&step.instance);
    let post = |name: &'static str, query, body: Option<Value>| Wire {
        name,
        verb: Method::POST,
        path: format!("{instance}/{name}"),
        query,
        body,
    };
    let flag = |on: bool| if on { "true" } else { "false" };
    let discard = |choice: &Option<bool>| choice.map(|choice| ("discardLocalSsd", flag(choice)));
    match &step.write {
        Write::Insert { collection, body } => {
            Wire { path: collection.path(place), ..post("insert", vec![], Some(body.clone())) }
        }
        Write::Delete { .. } | Write::Discard { .. } => Wire {
            verb: Method::DELETE,
            path: step.subject(place).unwrap_or_default(),
            ..post("delete", vec![], None)
        },
        Write::Start => post("start", vec![], None),
        Write::Stop { discard_local_ssd, at_once } => {
            let at_once = at_once.then_some(("noGracefulShutdown", "true"));
            post("stop", discard(discard_local_ssd).into_iter().chain(at_once).collect(), None)
        }
        Write::Suspend { discard_local_ssd } => {
            post("suspend", discard(discard_local_ssd).into_iter().collect(), None)
        }
        Write::Resume => post("resume", vec![], None),
        Write::Reset => post("reset", vec![], None),
        Write::Edit { edit, body } => {
            let update = |query| Wire {
                verb: Method::PUT,
                path: instance.to_string(),
                ..post("update", query, body.clone())
            };
            match edit {
                Edit::Labels(_) => post("setLabels", vec![], body.clone()),
                Edit::Metadata(_) => post("setMetadata", vec![], body.clone()),
                Edit::Tags(_) => post("setTags", vec![], body.clone()),
                Edit::Scheduling(_) => post("setScheduling", vec![], body.clone()),
                Edit::PartnerMetadata(_) => post("patchPartnerMetadata", vec![], body.clone()),
                Edit::Nic { name, .. } => Wire {
                    verb: Method::PATCH,
                    ..post("updateNetworkInterface", vec![("networkInterface", name)], body.clone())
                },
                Edit::Live(_) => update(vec![("mostDisruptiveAllowedAction", "REFRESH")]),
                Edit::Stopped(_) | Edit::SwapDisks(_) => {
                    update(vec![("mostDisruptiveAllowedAction", "RESTART")])
                }
            }
        }
        Write::SetMachineType { name } => {
            post("setMachineType", vec![], Some(json!({"machineType": place.machine_type(name)})))
        }
        Write::SetMinCpuPlatform { platform } => {
            post("setMinCpuPlatform", vec![], Some(json!({"minCpuPlatform": platform})))
        }
        Write::SetServiceAccount { account } => post("setServiceAccount", vec![], Some(account.clone())),
        Write::SetShieldedVmConfig { config } => {
            Wire { verb: Method::PATCH, ..post("updateShieldedVmConfig", vec![], Some(config.clone())) }
        }
        Write::SetAccelerators { accelerators } => {
            post("setMachineResources", vec![], Some(json!({"guestAccelerators": accelerators})))
        }
        Write::SetResourcePolicy { policy, attached } => {
            let name = if *attached { "addResourcePolicies" } else { "removeResourcePolicies" };
            post(name, vec![], Some(json!({"resourcePolicies": [policy]})))
        }
        Write::SetDeletionProtection { protected } => {
            post("setDeletionProtection", vec![("deletionProtection", flag(*protected))], None)
        }
        Write::SetAutoDelete { device, auto_delete } => {
            post("setDiskAutoDelete", vec![("deviceName", device), ("autoDelete", flag(*auto_delete))], None)
        }
        Write::AttachDisk { attachment } => post("attachDisk", vec![], Some(attachment.clone())),
        Write::DetachDisk { device, .. } => post("detachDisk", vec![("deviceName", device)], None),
        Write::ResizeDisk { name, size_gb } => Wire {
            path: format!("{}/resize", place.disk(name)),
            ..post("resize", vec![], Some(json!({"sizeGb": size_gb.to_string()})))
        },
        Write::TuneDisk { name, changes } => {
            let paths = changes.keys().map(|path| ("paths", path.as_str())).collect();
            let body = overlay(&json!({"name": name}), changes);
            Wire {
                verb: Method::PATCH,
                path: place.disk(name).to_string(),
                ..post("update", paths, Some(body))
            }
        }
        Write::AddAccessConfig { nic, config } => {
            post("addAccessConfig", vec![("networkInterface", nic)], Some(config.clone()))
        }
        Write::DeleteAccessConfig { nic, name } => {
            post("deleteAccessConfig", vec![("networkInterface", nic), ("accessConfig", name)], None)
        }
    }
}
