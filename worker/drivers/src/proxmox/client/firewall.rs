//! The questions about firewalls.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use vmjobs_engine::Fault;

use super::{Client, Form, rows::Scalar};
use crate::proxmox::model::{
    Firewall,
    firewall::{Fields, RuleRow, set_name},
    keys::{is_true, nic_index},
};

type Row = BTreeMap<String, Scalar>;

impl Client {
    /// With no firewall for the datacenter, no VM's is enforced.
    pub async fn cluster_filters(&self) -> Result<bool, Fault> {
        let options: Row = self.get("firewall", &["cluster", "firewall", "options"], &Form::new()).await?;
        Ok(options.get("enable").is_some_and(Scalar::is_set))
    }

    /// Of one that is switched off, only the options, unless it is wanted `whole`.
    pub async fn firewall(&self, node: &str, id: u32, whole: bool) -> Result<Firewall, Fault> {
        let mut options = fields(self.of_vm("firewall", node, id, &["firewall", "options"]).await?);
        let mut firewall = Firewall {
            options_digest: options.remove("digest").unwrap_or_default(),
            options,
            ..Firewall::default()
        };
        if !whole && !firewall.is_enabled() {
            return Ok(firewall);
        }
        let list = async |tail: Vec<String>| {
            let path: Vec<_> = ["firewall"].into_iter().chain(tail.iter().map(String::as_str)).collect();
            let rows: Vec<Row> = self.of_vm("firewall", node, id, &path).await?;
            Ok::<_, Fault>(Vec::from_iter(rows.into_iter().map(fields)))
        };
        let (rules, sets) = tokio::try_join!(list(vec!["rules".into()]), list(vec!["ipset".into()]))?;
        for mut fields in rules {
            firewall.rules_digest = fields.remove("digest").unwrap_or_default();
            let enabled = fields.remove("enable").is_some_and(|flag| is_true(&flag));
            fields.retain(|name, value| {
                !matches!(&**name, "pos" | "ipversion") && (&**name, &**value) != ("log", "nolog")
            });
            firewall.rules.push(RuleRow { fields, enabled });
        }
        let prefix = set_name("");
        let nics: Vec<_> = sets
            .iter()
            .filter_map(|set| set.get("name")?.strip_prefix(&prefix))
            .filter(|nic| nic_index(nic).is_some())
            .collect();
        let entries = try_join_all(nics.iter().map(|nic| list(vec!["ipset".into(), set_name(nic)]))).await?;
        let entry = |row: Fields| {
            let excludes = row.get("nomatch").is_some_and(|flag| is_true(flag));
            Some(format!("{}{}", if excludes { "!" } else { "" }, row.get("cidr")?))
        };
        for (nic, rows) in nics.into_iter().zip(entries) {
            firewall.sets.insert(nic.into(), rows.into_iter().filter_map(entry).collect());
        }
        Ok(firewall)
    }
}

fn fields(row: Row) -> Fields {
    row.into_iter().filter_map(|(name, value)| Some((name, value.0?))).collect()
}
