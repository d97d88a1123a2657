//! `import`: files like those of `export`, with the values that Terraform has.
//!
//! Each provider's module takes the attributes that it can express. Whatever is left, and is set, is reported.

mod attributes;
mod dynamix;
mod gce;
mod kubevirt;
mod provider;
mod proxmox;
mod rancher;
mod state;

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
};

use serde_json::Value;
use vmjobs::{http::Client, render::printable};
use vmjobs_plumbing::job_files;
use vmjobs_schemas::{TargetName, api::VmView};

use self::{
    attributes::{Attributes, Draft},
    provider::Provider,
};
use crate::{
    exit::{Exit, Failure},
    export::{self, File, Folder},
    output, selector,
};

#[derive(clap::Args)]
pub struct Options {
    /// The output of `terraform show -json` or `tofu show -json`; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The target that has the VMs
    #[arg(long)]
    target: TargetName,
    #[command(flatten)]
    folder: Folder,
}

const PROVIDERS: [&Provider; 5] =
    [&proxmox::PROVIDER, &dynamix::PROVIDER, &kubevirt::PROVIDER, &gce::PROVIDER, &rancher::PROVIDER];

pub async fn run(Options { file, target, folder }: &Options, api: &Client) -> Result<Exit, Failure> {
    let bytes = job_files::contents(file).map_err(|problem| Failure::bad_input([problem]))?;
    let resources =
        state::resources(&bytes).map_err(|why| Failure::bad_input([why]).about(&job_files::name_of(file)))?;
    let listed = api.vms(target, &[]).await.map_err(|error| Failure::from(error).about(target))?.vms;
    let by_spelling: HashMap<_, _> =
        listed.iter().flat_map(|vm| [(selector::subject(vm), vm), (&vm.resource.id, vm)]).collect();

    let (mut files, mut other_types, mut exit) = (Vec::new(), BTreeSet::new(), Exit::Success);
    for resource in resources {
        let Some(provider) = PROVIDERS.iter().find(|provider| provider.types.contains(&&*resource.kind))
        else {
            other_types.insert(resource.kind);
            continue;
        };
        let note = |text: &str| output::note(printable(&format!("{}: {text}", resource.address)));
        for subject in
            (provider.split)(Attributes::new(resource.values, &resource.sensitive_values, provider.secrets))
        {
            let vm = match by_spelling.get(&*subject.spelling) {
                Some(listed) => Some(export::read(listed, api).await?),
                None => None,
            };
            let missing = format!("{target} does not have this VM, `{}`", subject.spelling);
            match vm
                .filter(|vm| subject.is(vm))
                .ok_or(missing)
                .and_then(|vm| convert(provider, subject.attributes, vm, &resource.address))
            {
                Ok((file, remarks)) => {
                    remarks.iter().for_each(|remark| note(remark));
                    files.push((resource.address.clone(), file));
                }
                Err(why) => {
                    note(&format!("not imported: {why}"));
                    exit = Exit::JobDidNotSucceed;
                }
            }
        }
    }
    // Namesakes on two installations, where the state has no uid to tell which is this target's.
    let mut addresses = HashMap::<_, Vec<_>>::new();
    files.iter().for_each(|(address, file)| {
        addresses.entry(file.vm.resource.id.clone()).or_default().push(address.clone())
    });
    for rivals in addresses.values().filter(|addresses| addresses.len() > 1) {
        output::note(printable(&format!(
            "{}: not imported: each could be the same VM of {target}",
            rivals.join(", ")
        )));
        exit = Exit::JobDidNotSucceed;
    }
    let files: Vec<_> = files
        .into_iter()
        .map(|(_, file)| file)
        .filter(|file| addresses[&file.vm.resource.id].len() == 1)
        .collect();
    if !other_types.is_empty() {
        output::note(printable(&format!(
            "not VMs, and so left out: {}",
            Vec::from_iter(other_types).join(", ")
        )));
    }
    if files.is_empty() {
        return Err(Failure::bad_input([format!("the state has no VM of {target}")]));
    }
    folder.write(files).map(|()| exit)
}

/// The file, and what it lacks.
fn convert(
    provider: &Provider,
    mut attributes: Attributes,
    vm: VmView,
    address: &str,
) -> Result<(File, Vec<String>), String> {
    let mut draft = Draft::default();
    (provider.convert)(&mut attributes, &mut draft, &vm);
    let (spec, derived) =
        draft.for_a_file(vm.state.as_ref().unwrap_or(&Value::Null), vm.spec.as_ref().unwrap_or(&Value::Null));
    let lists = [
        ("Cannot be expressed", attributes.left(provider.computed, provider.defaults)),
        ("Sensitive, and so left out", attributes.secrets),
        ("Left out as in an export, since no edit is to change them", derived),
    ];
    let listed = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
    let remarks: Vec<_> = listed.map(|(what, paths)| format!("{what}: {}", paths.join(", "))).collect();
    let file = File::of(vm, &spec, [format!("From {address}")].into_iter().chain(remarks.clone()));
    Ok((file.map_err(|problem| problem.within("spec").to_string())?, remarks))
}
