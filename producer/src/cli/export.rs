//! `export`, and the files that it and `import` write.

use std::{collections::HashSet, fmt::Write, fs, path::PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::Value;
use vmjobs::{http::Client, render::printable};
use vmjobs_schemas::{Action, Expect, Problem, Selector, Spec, api::VmView, to_yaml};

use crate::{
    diff::READS_AT_ONCE,
    exit::{Exit, Failure},
    output, selector,
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(help = Selector::HELP)]
    selector: Selector,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
pub struct Folder {
    /// Where the files go
    #[arg(long)]
    dir: PathBuf,
    /// Replace files that are there already and differ
    #[arg(long)]
    force: bool,
}

/// One VM's file.
pub struct File {
    pub vm: VmView,
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
struct Contents<'a> {
    target: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<&'a str>,
    action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    expect: Option<Expect>,
    spec: Spec,
}

pub async fn run(Options { selector, folder }: &Options, api: &Client) -> Result<Exit, Failure> {
    let found = selector::find(selector, api).await?;
    if found.is_empty() {
        return Err(Failure::bad_input([format!("the selector `{selector}` matches no VM")]));
    }
    let file = async |listed: &VmView| {
        let vm = read(listed, api).await?;
        let keys = vm.resource.details.get("metadata_keys").and_then(Value::as_array).into_iter().flatten();
        let secrets: Vec<_> =
            keys.filter_map(Value::as_str).map(|key| format!("gce.metadata.{key}")).collect();
        let remark =
            (!secrets.is_empty()).then(|| format!("Secret, and so left out: {}", secrets.join(", ")));
        let (spec, name) = (vm.spec.clone().unwrap_or_default(), selector::subject(listed));
        File::of(vm, &spec, remark).map_err(|problem| Failure::bad_input([problem]).about(name))
    };
    folder.write(stream::iter(&found).map(file).buffered(READS_AT_ONCE).try_collect().await?)?;
    Ok(Exit::Success)
}

/// A VM of a listing, with its uid and its state.
pub async fn read(listed: &VmView, api: &Client) -> Result<VmView, Failure> {
    let name = selector::subject(listed);
    api.vm(&listed.target, name).await.map_err(|error| Failure::from(error).about(name))
}

impl File {
    pub fn of(vm: VmView, spec: &Value, remarks: impl IntoIterator<Item = String>) -> Result<Self, Problem> {
        let uid = vm.resource.uid.clone();
        let contents = Contents {
            target: &vm.target,
            vm: vm.vm.as_deref(),
            pool: vm.pool.as_deref(),
            // With no uid, nothing would keep `ensure` from making a blank VM in place of a deleted one.
            action: if uid.is_some() { Action::Ensure } else { Action::Update },
            expect: uid.map(|uid| Expect { uid: Some(uid), ..Expect::default() }),
            spec: Spec::read(spec, vm.pool.is_some())?,
        };
        let remarks = remarks.into_iter().map(|remark| format!("# {}\n", printable(&remark)));
        let text = remarks.chain([to_yaml(&contents)]).collect();
        Ok(Self { vm, text })
    }
}

impl Folder {
    /// Writes nothing if that would replace what somebody may have edited.
    pub fn write(&self, files: Vec<File>) -> Result<(), Failure> {
        let mut taken = HashSet::new();
        let place = |File { vm, text }| {
            let mut name = file_name(selector::subject(&vm));
            // Some file systems do not tell `Web` from `web`.
            while !taken.insert(name.to_lowercase()) {
                name.push('_');
            }
            (self.dir.join(name + ".yaml"), text)
        };
        let files: Vec<_> = files.into_iter().map(place).collect();
        let differs = |(path, text): &&(PathBuf, String)| {
            !self.force && fs::read(path).is_ok_and(|old| old != text.as_bytes())
        };
        let in_the_way: Vec<_> = files
            .iter()
            .filter(differs)
            .map(|(path, _)| format!("{} exists, and differs", path.display()))
            .collect();
        if !in_the_way.is_empty() {
            return Err(Failure::bad_input(in_the_way).then("nothing was written; --force replaces files"));
        }
        for (path, text) in &files {
            let written = fs::create_dir_all(&self.dir).and_then(|()| fs::write(path, text));
            written.map_err(|error| Failure::bad_input([format!("{}: {error}", path.display())]))?;
        }
        output::note(format_args!("wrote {} to {}", output::count(files.len(), "file"), self.dir.display()));
        Ok(())
    }
}

/// A VM's name may hold anything, and must neither leave the folder nor be hidden in it.
fn file_name(vm: &str) -> String {
    let mut name = String::new();
    for (place, byte) in vm.bytes().enumerate() {
        if byte.is_ascii_alphanumeric() || place > 0 && b"-_.".contains(&byte) {
            name.push(byte.into());
        } else {
            write!(name, "%{byte:02X}").expect("a string takes any text");
        }
    }
    name.truncate(200);
    name
}
