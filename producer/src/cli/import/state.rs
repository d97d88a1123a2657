//! The output of `terraform show -json`, which OpenTofu's shares.

use serde::Deserialize;
use serde_json::Value;
use vmjobs_schemas::decode_text;

#[derive(Deserialize)]
pub struct Resource {
    /// With its modules, and its index in a `count` or `for_each`.
    pub address: String,
    mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub values: Value,
    /// The same shape, with `true` at what is sensitive.
    #[serde(default)]
    pub sensitive_values: Value,
    /// It has been replaced, and is yet to be destroyed.
    deposed_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Resource>,
    child_modules: Vec<Module>,
}

/// The resources that Terraform manages, in all modules.
pub fn resources(bytes: &[u8]) -> Result<Vec<Resource>, String> {
    const ADVICE: &str = "give the output of `terraform show -json`, with no plan file";
    let text = decode_text(bytes).map_err(|problem| problem.message)?;
    // The parser's own words may quote a secret.
    let mut shown: Value = serde_json::from_str(&text)
        .map_err(|error| format!("line {} is not JSON; {ADVICE}", error.line()))?;
    let root = match shown.pointer_mut("/values/root_module").map(Value::take) {
        Some(root) => root,
        None if shown.get("planned_values").is_some() => return Err(format!("this is a plan; {ADVICE}")),
        None if shown.get("lineage").is_some() => {
            return Err(format!("this is Terraform's own state file; {ADVICE}"));
        }
        None if shown.get("format_version").is_some() => return Err("the state is empty".into()),
        None => return Err(ADVICE.into()),
    };
    let (mut modules, mut found) = (vec![Module::deserialize(root).map_err(|_| ADVICE)?], Vec::new());
    while let Some(Module { resources, child_modules }) = modules.pop() {
        found.extend(resources.into_iter().filter(|it| it.mode == "managed" && it.deposed_key.is_none()));
        modules.extend(child_modules.into_iter().rev());
    }
    Ok(found)
}
