//! An instance's network interfaces.

use serde_json::{Value, json};

use super::PROJECT;
use super::catalog::NETWORKS;
use super::error::{Answer, Error, require};
use super::model::{Call, Project, items, items_mut, last_segment, merged, text};

impl Project {
    pub fn new_interface(&self, call: &Call, index: usize, asked: &Value) -> Answer {
        let serial = call.new_id.wrapping_add(index as u64).to_be_bytes();
        let mut nic = json!({
            "kind": "compute#networkInterface", "name": format!("nic{index}"), "stackType": asked["stackType"].as_str().unwrap_or("IPV4_ONLY"),
            "ipv6AccessConfigs": asked["ipv6AccessConfigs"],
            "nicType": asked["nicType"], "macAddress": format!("42:01:0a:{:02x}:{:02x}:{:02x}", serial[5], serial[6], serial[7]),
        });
        self.connect(call, &mut nic, asked)?;
        nic["aliasIpRanges"] = alias_ranges(&asked["aliasIpRanges"])?;
        nic["accessConfigs"] = items(&asked["accessConfigs"])
            .iter()
            .map(|asked| self.access_config(asked))
            .collect::<Answer>()?;
        Ok(nic)
    }

    fn connect(&self, call: &Call, nic: &mut Value, asked: &Value) -> Answer<()> {
        let named = |field: &str| asked[field].as_str().map(last_segment);
        let network = named("subnetwork").or(named("network")).unwrap_or("default");
        let Some(number) = NETWORKS.iter().position(|known| *known == network) else {
            return Err(Error::invalid(format!(
                "The referenced network resource '{network}' cannot be found"
            )));
        };
        require(
            named("network").is_none_or(|named| named == network),
            "The subnetwork is not in the network",
        )?;
        nic["network"] = format!("projects/{PROJECT}/global/networks/{network}").into();
        nic["subnetwork"] = format!("projects/{PROJECT}/regions/us-central1/subnetworks/{network}").into();
        let others = self.resources.iter().filter(|(path, _)| **path != call.path);
        let taken: Vec<_> = others
            .flat_map(|(_, other)| items(&other["networkInterfaces"]))
            .map(|nic| text(&nic["networkIP"]))
            .collect();
        let mut offered =
            (2..0xffff_u16).map(|host| format!("10.{}.{}.{}", 128 + number, host >> 8, host & 0xff));
        let address = asked["networkIP"]
            .as_str()
            .map(String::from)
            .or_else(|| offered.find(|address| !taken.contains(&address.as_str())));
        if address.as_deref().is_none_or(|address| taken.contains(&address)) {
            return Err(Error::late("IP_IN_USE_BY_ANOTHER_RESOURCE", "The IP address is already being used"));
        }
        nic["networkIP"] = address.into();
        Ok(())
    }

    pub fn change_interface(&self, call: &Call, instance: &mut Value) -> Answer<()> {
        let (name, body, stopped) =
            (call.parameter("networkInterface")?, &call.body, instance["status"] == "TERMINATED");
        let nics = items_mut(&mut instance["networkInterfaces"]);
        let index = nics
            .iter()
            .position(|nic| nic["name"] == name)
            .ok_or_else(|| Error::invalid("No such interface"))?;
        let nic = &mut nics[index];
        match call.method.as_str() {
            "addAccessConfig" => {
                require(items(&nic["accessConfigs"]).is_empty(), "At most one access config is supported")?;
                nic["accessConfigs"] = json!([self.access_config(body)?]);
            }
            "deleteAccessConfig" => {
                require(
                    nic["accessConfigs"][0]["name"] == call.parameter("accessConfig")?,
                    "No such access config",
                )?;
                nic["accessConfigs"] = json!([]);
            }
            _ => {
                require(
                    body["fingerprint"].is_string(),
                    "Required field 'resource.fingerprint' not specified",
                )?;
                if body["fingerprint"] != self.view(&call.path)?["networkInterfaces"][index]["fingerprint"] {
                    return Err(Error::stale());
                }
                if ["network", "subnetwork", "networkIP"].iter().any(|field| body[field].is_string()) {
                    require(stopped, "The instance must be stopped to change its network")?;
                    let moves = body["network"].is_string() || body["subnetwork"].is_string();
                    let asked = if moves { body.clone() } else { merged(nic.clone(), body) };
                    self.connect(call, nic, &asked)?;
                }
                if body["stackType"].is_string() {
                    nic["stackType"] = body["stackType"].clone();
                }
                if body["aliasIpRanges"].is_array() {
                    let new = alias_ranges(&body["aliasIpRanges"])?;
                    let (old, wanted) = (items(&nic["aliasIpRanges"]), items(&new));
                    let one_way = old.iter().all(|range| wanted.contains(range))
                        || wanted.iter().all(|range| old.contains(range));
                    require(one_way, "Cannot simultaneously add and remove alias IP ranges")?;
                    nic["aliasIpRanges"] = new;
                }
            }
        }
        Ok(())
    }

    fn access_config(&self, asked: &Value) -> Answer {
        let address = &asked["natIP"];
        if address.is_string() {
            let refusal = |why| format!("The specified external IP address {address} {why}");
            require(self.is_reserved(address), &refusal("was not found in the region"))?;
            require(self.holders(address).is_empty(), &refusal("is already in use"))?;
        }
        let defaults = json!({
            "kind": "compute#accessConfig", "type": "ONE_TO_ONE_NAT", "name": "external-nat", "networkTier": "PREMIUM",
        });
        Ok(merged(defaults, asked))
    }

    /// An instance has an ephemeral address only while it runs, and gets another each time.
    pub fn lease_addresses(&self, call: &Call, instance: &mut Value) {
        let is_running = instance["status"] == "RUNNING";
        for (index, nic) in items_mut(&mut instance["networkInterfaces"]).iter_mut().enumerate() {
            for address in items_mut(&mut nic["accessConfigs"]).iter_mut().map(|config| &mut config["natIP"])
            {
                if is_running && address.is_null() {
                    let [.., high, low] = call.new_id.wrapping_add(index as u64).to_be_bytes();
                    *address = format!("198.18.{high}.{low}").into();
                } else if !is_running && !self.is_reserved(address) {
                    *address = Value::Null;
                }
            }
        }
    }

    fn is_reserved(&self, address: &Value) -> bool {
        self.resources.values().any(|it| it["kind"] == "compute#address" && it["address"] == *address)
    }

    /// The instances that have this external address.
    pub fn holders(&self, address: &Value) -> Vec<&String> {
        let has_it = |instance: &Value| {
            items(&instance["networkInterfaces"])
                .iter()
                .any(|nic| nic["accessConfigs"][0]["natIP"] == *address)
        };
        self.resources.iter().filter(|(_, resource)| has_it(resource)).map(|(path, _)| path).collect()
    }
}

/// A range given only by its size, such as `/24`, is allocated and reads back in full.
fn alias_ranges(asked: &Value) -> Answer {
    let allocate = |(index, range): (usize, &Value)| match text(&range["ipCidrRange"]) {
        "" => Err(Error::invalid("An alias IP range needs ipCidrRange")),
        size if size.starts_with('/') => {
            Ok(merged(range.clone(), &json!({"ipCidrRange": format!("10.200.{index}.0{size}")})))
        }
        _ => Ok(range.clone()),
    };
    items(asked).iter().enumerate().map(allocate).collect()
}
