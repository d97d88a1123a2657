//! Finds out, on every host, which files other domains and volumes need.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use crate::libvirt::{
    client::{Command, Host, Target, field, found},
    model::{
        At, Claim, Definition, File, Source, Survey,
        volume::file_name,
        xml::{self, Element, Paths},
    },
};

/// Hosts may share storage, so what any of them needs counts.
pub async fn survey(target: &Target, at: &At) -> Result<Survey, Fault> {
    let mut whole = Survey::default();
    let surveys = try_join_all(target.hosts.iter().map(|host| survey_host(host, at.vm))).await?;
    for (host, survey) in target.hosts.iter().zip(surveys) {
        if host.name == at.node {
            (whole.volumes, whole.bases) = (survey.volumes, survey.bases);
        }
        whole.claims.extend(survey.claims);
        whole.links.extend(survey.links);
        whole.blind_spot = whole.blind_spot.or(survey.blind_spot);
        whole.outdated = whole.outdated.or(survey.outdated);
    }
    Ok(whole)
}

/// A file that another domain names.
struct Use {
    domain: Uuid,
    name: String,
    source: Source,
    /// Whether it is a drive's own source, rather than an image below that or a file of UEFI variables.
    is_drive: bool,
    /// Whether it may be layered on an image that the domain's XML does not name.
    may_hide_a_base: bool,
}

async fn survey_host(host: &Host, vm: Uuid) -> Result<Survey, Fault> {
    let mut survey = Survey { outdated: refresh_pools(host).await?, ..Survey::default() };
    let (uses, listed) = (uses_by_others(host, vm).await?, host.list_volumes().await?);
    let path_of = |source: &Source| listed.get(source).cloned().unwrap_or_else(|| source.name());
    let mut dumps = dump_volumes(host, listed.values().cloned().collect()).await?;
    let unlisted = uses.iter().filter(|it| !dumps.contains_key(&path_of(&it.source))).collect();
    let (strays, sizes): (Vec<_>, Vec<_>) =
        outside_any_pool(host, unlisted, &mut dumps).await?.into_iter().unzip();

    // A file that is written between the reads of its two paths would pass for two files.
    let mut namesakes = BTreeMap::<_, Vec<_>>::new();
    dumps.keys().for_each(|path| namesakes.entry(file_name(path)).or_default().push(path.clone()));
    let again =
        dump_volumes(host, namesakes.into_values().filter(|it| it.len() > 1).flatten().collect()).await?;
    let file = |path: &str| {
        let readings = [dumps.get(path), again.get(path)].into_iter().flatten();
        let size = dumps.get(path).and_then(|dump| dump.number("physical"));
        File { path: path.into(), fingerprints: readings.filter_map(fingerprint).collect(), size }
    };

    for (path, dump) in &dumps {
        survey.volumes.push(file(path));
        if let Some(base) = dump.value("backingStore/path") {
            survey.claims.push(Claim { file: file(&base), by: format!("volume {path} is layered on") });
            survey.bases.push((path.clone(), base));
        }
    }
    let pooled = uses.iter().filter(|it| dumps.contains_key(&path_of(&it.source)));
    let claim = |it: &Use| Claim { file: file(&path_of(&it.source)), by: format!("domain {} uses", it.name) };
    survey.claims.extend(pooled.chain(strays.iter().copied()).map(claim));
    let sized = strays.iter().zip(sizes).filter_map(|(it, size)| Some((size?, claim(it))));
    survey.links.extend(sized);
    survey.blind_spot = strays.iter().find(|it| it.may_hide_a_base).map(|it| {
        let (name, path) = (&it.name, it.source.name());
        format!(
            "domain {name} has {path}, which may be layered on it; libvirt can tell once that is in a pool"
        )
    });
    Ok(survey)
}

/// libvirt does not notice files that others put in a pool's folder. Returns why a pool cannot be reread now.
async fn refresh_pools(host: &Host) -> Result<Option<String>, Fault> {
    let pools = host.file_pools().await?;
    let answers = host.read(pools.iter().map(|it| Command::new("pool-refresh").with("pool", it)).collect());
    let mut outdated = None;
    for (answer, pool) in answers.await?.into_iter().zip(&pools) {
        match host.refreshed(pool, answer).await {
            Err(Fault::Busy(reason, _)) => outdated = Some(reason.message),
            other => other?,
        }
    }
    Ok(outdated)
}

async fn uses_by_others(host: &Host, vm: Uuid) -> Result<Vec<Use>, Fault> {
    let others: Vec<_> = host.domains().await?.into_iter().filter(|(uuid, _)| *uuid != vm).collect();
    let dumps = others.iter().flat_map(|(uuid, _)| {
        [Command::on("dumpxml", *uuid), Command::on("dumpxml", *uuid).flags(&["inactive"])]
    });
    let mut answers = host.read(dumps.chain([Command::new("pool-list")]).collect()).await?;
    // That this last one was answered shows that a domain which was not found has gone.
    answers.pop().expect("one for each command")?;

    let mut uses = Vec::<Use>::new();
    for ((domain, name), dumps) in others.iter().zip(answers.chunks(2)) {
        let first = uses.len();
        for dump in dumps {
            let definition = match dump {
                Ok(text) => Definition::parse(text)?,
                Err(fault) if fault.failure().code == Code::NotFound => continue,
                Err(fault) => return Err(fault.clone()),
            };
            let mut add = |source, is_drive, may_hide_a_base| {
                // The live XML comes first, and shows whole chains.
                if uses[first..].iter().all(|it| it.source != source) {
                    uses.push(Use { domain: *domain, name: name.clone(), source, is_drive, may_hide_a_base });
                }
            };
            for drive in definition.drives() {
                let is_unexplored =
                    definition.run().is_none() && !drive.is_raw() && drive.0.find("backingStore").is_none();
                for source in drive.chain() {
                    let (is_drive, is_local) =
                        (drive.source().as_ref() == Some(&source), matches!(source, Source::Path(_)));
                    add(source, is_drive, is_unexplored && is_local);
                }
            }
            for path in definition.nvram().into_iter().chain(definition.nvram_template()) {
                add(Source::Path(path), false, false);
            }
        }
    }
    Ok(uses)
}

/// The `<volume>` at each path that still has one.
async fn dump_volumes(host: &Host, paths: BTreeSet<String>) -> Result<BTreeMap<String, Element>, Fault> {
    let answers =
        host.read(paths.iter().map(|it| Command::new("vol-dumpxml").with("vol", it)).collect()).await?;
    let mut dumps = BTreeMap::new();
    for (path, answer) in paths.into_iter().zip(answers) {
        match found(answer) {
            Ok(Some(text)) => drop(dumps.insert(path, xml::parse(&text)?)),
            Err(fault) if !is_gone(&fault) => return Err(fault),
            _ => {}
        }
    }
    Ok(dumps)
}

/// Of the files that no pool listed, those that may exist, each with its size if libvirt tells. One that has come into
/// a pool since goes in `dumps`.
async fn outside_any_pool<'u>(
    host: &Host,
    unlisted: Vec<&'u Use>,
    dumps: &mut BTreeMap<String, Element>,
) -> Result<Vec<(&'u Use, Option<u64>)>, Fault> {
    let (drives, others): (Vec<&Use>, _) =
        unlisted.into_iter().partition(|it| it.is_drive && matches!(it.source, Source::Path(_)));
    let mut strays: Vec<_> = others.into_iter().map(|it| (it, None)).collect();
    // Another job may be making or deleting it, so the pools are asked on both sides of the file.
    let questions = drives.iter().flat_map(|it| {
        let dump = Command::new("vol-dumpxml").with("vol", it.source.name());
        [dump.clone(), Command::on("domblkinfo", it.domain).with("device", it.source.name()), dump]
    });
    let answers = host.read(questions.collect()).await?;
    for (drive, answers) in drives.into_iter().zip(answers.chunks(3)) {
        match answers {
            [Ok(dump), ..] | [.., Ok(dump)] => drop(dumps.insert(drive.source.name(), xml::parse(dump)?)),
            [_, Err(fault), _] if is_gone(fault) => {}
            [_, Ok(info), _] => strays.push((drive, field(info, "Physical").and_then(|it| it.parse().ok()))),
            _ => strays.push((drive, None)),
        }
    }
    Ok(strays)
}

fn is_gone(fault: &Fault) -> bool {
    fault.failure().code == Code::NotFound || fault.failure().message.ends_with("No such file or directory")
}

/// Device nodes are made in batches, so only a file's times set it apart.
fn fingerprint(volume: &Element) -> Option<String> {
    let parts = ["target/timestamps/mtime", "target/timestamps/ctime", "capacity", "allocation"];
    let parts: Option<Vec<_>> = parts.into_iter().map(|path| volume.value(path)).collect();
    parts.filter(|_| volume.attribute("type") == Some("file")).map(|parts| parts.join(" "))
}
