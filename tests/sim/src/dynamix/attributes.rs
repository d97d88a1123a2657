//! Names, sizes, placement, tags and access.

use serde_json::{Value, json};

use super::{
    form::{Answer, Form, refuse, require},
    model::{Cloud, Compute, Rule, USERS},
};

impl Cloud {
    /// Applies `action` to `compute`, or gives `None` if it belongs elsewhere.
    pub fn attributes(&mut self, action: &str, compute: &mut Compute, form: &Form) -> Answer<Option<Value>> {
        match action {
            "update" => {
                if let Some(name) = form.optional_text("name") {
                    self.require_free_name(compute.rg_id, name)?;
                    compute.name = name.into();
                }
                if let Some(desc) = form.optional_text("desc") {
                    compute.desc = desc.into();
                }
                compute.recent.auto_start = form.flag("autoStart")?.unwrap_or(compute.recent.auto_start);
                self.set_hardware(compute, form)?;
            }
            "resize" => {
                let wanted =
                    |name, now| Ok(form.optional_number(name)?.filter(|value| *value != 0).unwrap_or(now));
                let (cpus, ram) = (wanted("cpu", compute.cpus)?, wanted("ram", compute.ram)?);
                require((cpus, ram) != (compute.cpus, compute.ram), "Nothing to change")?;
                let grows = cpus >= compute.cpus && ram >= compute.ram;
                require(grows || compute.is_stopped(), "Compute must be stopped to shrink")?;
                (compute.cpus, compute.ram) = (cpus, ram);
                self.require_capacity(compute)?;
            }
            "affinityLabelSet" => compute.affinity_label = form.text("affinityLabel")?.into(),
            "affinityLabelRemove" => compute.affinity_label.clear(),
            "affinityRuleAdd" | "antiAffinityRuleAdd"
                if self.options.platform_3 && form.optional_text("value").is_none() =>
            {
                return refuse(400, "value is required");
            }
            "affinityRuleAdd" => compute.affinity_rules.push(rule(form)?),
            "antiAffinityRuleAdd" => compute.anti_affinity_rules.push(rule(form)?),
            "affinityRuleRemove" => remove_rule(&mut compute.affinity_rules, form)?,
            "antiAffinityRuleRemove" => remove_rule(&mut compute.anti_affinity_rules, form)?,
            "affinityRulesClear" => compute.affinity_rules.clear(),
            "antiAffinityRulesClear" => compute.anti_affinity_rules.clear(),
            // Whether a real server merges or replaces is not known. Merging leaves more behind.
            "setCustomFields" => {
                compute.custom_fields.extend(form.object("customFields")?.unwrap_or_default())
            }
            "deleteCustomFields" => compute.custom_fields.clear(),
            "tagAdd" => {
                let old = compute.tags.insert(form.text("key")?.into(), form.text("value")?.into());
                require(old.is_none(), "Tag already exists")?;
            }
            "tagRemove" => require(compute.tags.remove(form.text("key")?).is_some(), "No such tag")?,
            "userGrant" | "userUpdate" => {
                let (user, right) =
                    (form.text("userName")?, form.one_of("accesstype", &["R", "RCX", "ARCXDU"])?);
                require(USERS.contains(&user), &format!("User {user} not found"))?;
                let had_access = compute.access.insert(user.into(), right.into()).is_some();
                require(
                    had_access == (action == "userUpdate"),
                    "The user's access does not allow this call",
                )?;
            }
            "userRevoke" => require(compute.access.remove(form.text("userName")?).is_some(), "No such user")?,
            "pinToStack" => {
                require(!std::mem::replace(&mut compute.pinned, true), "Compute is already pinned")?;
                return Ok(Some(json!(3)));
            }
            "bootOrderSet" => {
                let order = form.all("order");
                let is_known = |kind: &&str| ["cdrom", "network", "hd"].contains(kind);
                require(
                    !order.is_empty() && order.iter().all(is_known),
                    "order must list cdrom, network or hd",
                )?;
                compute.boot_order = order.into_iter().map(String::from).collect();
            }
            "unpinFromStack" => require(std::mem::take(&mut compute.pinned), "Compute is not pinned")?,
            _ => return Ok(None),
        }
        Ok(Some(json!(true)))
    }

    /// Takes platform 4's hardware options. Platform 3 ignores them and says nothing.
    pub fn set_hardware(&self, compute: &mut Compute, form: &Form) -> Answer<()> {
        let given = |name| form.optional_text(name).is_some();
        if self.options.platform_3
            || !["numaAffinity", "cpupin", "hpBacked", "chipset"].into_iter().any(given)
        {
            return Ok(());
        }
        require(compute.is_stopped(), "Compute must be stopped")?;
        let recent = &mut compute.recent;
        if given("numaAffinity") {
            recent.numa_affinity = form.one_of("numaAffinity", &["none", "strict", "loose"])?.into();
        }
        if given("chipset") {
            recent.chipset = form.one_of("chipset", &["i440fx", "Q35"])?.into();
        }
        recent.cpupin = form.flag("cpupin")?.unwrap_or(recent.cpupin);
        recent.hp_backed = form.flag("hpBacked")?.unwrap_or(recent.hp_backed);
        Ok(())
    }
}

fn rule(form: &Form) -> Answer<Rule> {
    Ok(Rule {
        topology: form.one_of("topology", &["compute", "node"])?.into(),
        policy: form.one_of("policy", &["RECOMMENDED", "REQUIRED"])?.into(),
        mode: form.one_of("mode", &["EQ", "NE", "ANY"])?.into(),
        key: form.text("key")?.into(),
        value: form.optional_text("value").unwrap_or_default().into(),
    })
}

fn remove_rule(rules: &mut Vec<Rule>, form: &Form) -> Answer<()> {
    let unwanted = rule(form)?;
    let Some(position) = rules.iter().position(|rule| *rule == unwanted) else {
        return refuse(400, "No such rule");
    };
    rules.remove(position);
    Ok(())
}
