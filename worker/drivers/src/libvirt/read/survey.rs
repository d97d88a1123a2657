//! Finds out, on every host, which files other domains and volumes need.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use futures::future::try_join_all;
use tokio::time::timeout;
use uuid::Uuid;
use vmjobs_engine::{Fault, Provenance};
use vmjobs_schemas::Code;

use crate::libvirt::{
    client::{Command, Host, Target, field, found, names},
    model::{
        At, Claim, Definition, File, Source, Survey, archive, seed,
        volume::{file_name, vm_in},
        xml::{self, Element, Paths},
    },
};

/// How long a job that only changes a seed waits for another host.
const PATIENCE: Duration = Duration::from_secs(10);

/// Hosts may share storage, so what any of them needs counts.
pub async fn survey(target: &Target, at: &At) -> Result<Survey, Fault> {
    let mut whole = Survey { is_whole: true, ..Survey::default() };
    let surveys = try_join_all(target.hosts.iter().map(|host| survey_host(host, at.vm))).await?;
    for (host, Surveyed { survey, .. }) in target.hosts.iter().zip(surveys) {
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

/// Only the files that other domains name. That is enough for a seed, whose name no other file has. It rereads no
/// pool, and another host that does not answer fails no job.
pub async fn survey_names(target: &Target, at: &At) -> Result<Survey, Fault> {
    let ask = async |host: &Host| match host.name == at.node {
        true => uses_by_others(host, at.vm).await.map(Some),
        false => Ok(timeout(PATIENCE, uses_by_others(host, at.vm)).await.ok().and_then(Result::ok)),
    };
    let answers = try_join_all(target.hosts.iter().map(ask)).await?;
    let claim =
        |it: &Use| Claim { file: File::at(&it.source.name()), by: format!("domain {} uses", it.name) };
    let claims = answers.iter().flatten().flatten().map(claim).collect();
    Ok(Survey { is_whole: answers.iter().all(Option::is_some), claims, ..Survey::default() })
}

/// A volume is the domain's that has one of its name, on any host. It is no image if vmjobs made it for a VM, or if
/// anything may be layered on it.
pub async fn provenance(target: &Target, image: &str) -> Result<Provenance, Fault> {
    let (pool, name) = image.split_once('/').unwrap_or((&target.pool, image));
    let volume = Source::Volume { pool: pool.into(), name: name.into() };
    let (mut users, mut is_needed, mut as_media) = (BTreeSet::new(), false, Vec::new());
    let surveys = try_join_all(target.hosts.iter().map(|host| survey_host(host, Uuid::nil()))).await?;
    for Surveyed { survey, uses, listed } in surveys {
        let path = listed.get(&volume).map(String::as_str);
        let is_it = |other: &str| file_name(other) == file_name(name) || path == Some(other);
        users.extend(uses.iter().filter(|it| is_it(&it.source.name())).map(|it| it.domain));
        as_media.extend(uses.iter().filter(|it| is_it(&it.source.name())).map(|it| it.is_iso));
        is_needed |= survey.blind_spot.is_some() || survey.claims.iter().any(|claim| is_it(&claim.file.path));
    }
    let is_medium = !as_media.is_empty() && as_media.into_iter().all(|is_iso| is_iso);
    let is_ours =
        vm_in(name).is_some() || name.starts_with(seed::PREFIX) || name.starts_with(archive::PREFIX);
    Ok(match Vec::from_iter(users)[..] {
        [] if !is_ours && !is_needed => Provenance::Image(BTreeMap::new()),
        // Many guests may have one ISO image in their drives.
        _ if !is_ours && is_medium => Provenance::Image(BTreeMap::new()),
        [domain] => Provenance::Vm(domain.to_string()),
        _ => Provenance::Unknown,
    })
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
    /// Whether it is in a CD drive, and is named as an installer is, not as a seed with a login in it.
    is_iso: bool,
}

/// One host's survey, with the readings that it rests on.
struct Surveyed {
    survey: Survey,
    uses: Vec<Use>,
    /// The path of each volume.
    listed: BTreeMap<Source, String>,
}

async fn survey_host(host: &Host, vm: Uuid) -> Result<Surveyed, Fault> {
    let mut survey = Survey { outdated: refresh_pools(host).await?, ..Survey::default() };
    let (uses, listed) = (uses_by_others(host, vm).await?, host.list_volumes().await?);
    let path_of = |source: &Source| listed.get(source).cloned().unwrap_or_else(|| source.name());
    let mut dumps = dump_volumes(host, listed.values().cloned().collect()).await?;
    let unlisted = uses.iter().filter(|it| !dumps.contains_key(&path_of(&it.source))).collect();
    let mut strays = outside_any_pool(host, unlisted, &mut dumps).await?;
    // libvirt tells nothing of a drive that has left its domain since that was read, as in a delete or a rebuild.
    if strays.iter().any(|(it, size)| it.is_drive && size.is_none()) {
        let now = uses_by_others(host, vm).await?;
        strays.retain(|(it, size)| size.is_some() || now.iter().any(|other| other.source == it.source));
    }
    let (strays, sizes): (Vec<_>, Vec<_>) = strays.into_iter().unzip();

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
    let open_ends = uses.iter().filter(|it| it.may_hide_a_base).filter_map(|it| {
        let path = path_of(&it.source);
        let exists = dumps.contains_key(&path) || strays.iter().any(|stray| stray.source == it.source);
        Some((&it.name, unreadable_layer(path, &dumps).filter(|_| exists)?))
    });
    survey.blind_spot = open_ends.min().map(|(name, path)| {
        format!(
            "domain {name} has {path}, which may be layered on it; libvirt can tell once that is a file in an active pool"
        )
    });
    Ok(Surveyed { survey, uses, listed })
}

/// Follows the image at `path` down, to a layer of which libvirt cannot tell what is below it.
fn unreadable_layer(mut path: String, dumps: &BTreeMap<String, Element>) -> Option<String> {
    // Images can be made to be layered on each other.
    for _ in 0..=dumps.len() {
        // A pool of devices does not look into them.
        let Some(dump) = dumps.get(&path).filter(|it| it.attribute("type") == Some("file")) else {
            return Some(path);
        };
        let is_raw = dump.value("backingStore/format/@type").as_deref() == Some("raw");
        path = dump.value("backingStore/path").filter(|_| !is_raw)?;
    }
    None
}

/// libvirt does not notice files that others put in a pool's folder. Returns why a pool cannot be reread now.
pub(super) async fn refresh_pools(host: &Host) -> Result<Option<String>, Fault> {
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
                Err(_) if host.has_lost(*domain).await? => continue,
                Err(fault) => return Err(fault.clone()),
            };
            let mut add = |source, is_drive, may_hide_a_base| {
                // The live XML comes first, and shows whole chains.
                if uses[first..].iter().all(|it| it.source != source) {
                    let is_iso = definition.cdroms().any(|drive| drive.source().as_ref() == Some(&source))
                        && !seed::is_named_like_one(&source.name());
                    uses.push(Use {
                        domain: *domain,
                        name: name.clone(),
                        source,
                        is_drive,
                        may_hide_a_base,
                        is_iso,
                    });
                }
            };
            for drive in definition.drives() {
                let open_end = drive.open_end().filter(|_| definition.run().is_none());
                for source in drive.chain() {
                    let is_drive = drive.source().as_ref() == Some(&source);
                    let is_open = open_end.as_ref() == Some(&source) && !matches!(source, Source::Remote(_));
                    add(source, is_drive, is_open);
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
    let (mut absent, others): (Vec<&Use>, Vec<_>) =
        others.into_iter().partition(|it| matches!(it.source, Source::Volume { .. }));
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
            [_, Err(fault), _] if is_gone(fault) => absent.push(drive),
            [_, Ok(info), _] => strays.push((drive, field(info, "Physical").and_then(|it| it.parse().ok()))),
            _ => strays.push((drive, None)),
        }
    }
    absent.retain(|it| it.may_hide_a_base || matches!(it.source, Source::Volume { .. }));
    strays.extend(only_out_of_sight(host, absent).await?.into_iter().map(|it| (it, None)));
    Ok(strays)
}

/// Of the files that were not found, those whose pool is not active. Its folder may be one that is not mounted.
async fn only_out_of_sight<'u>(host: &Host, mut absent: Vec<&'u Use>) -> Result<Vec<&'u Use>, Fault> {
    if absent.is_empty() {
        return Ok(absent);
    }
    let list = |flags: &[&str]| Command::new("pool-list").flags(flags);
    let [active, inactive] = host.read_each([list(&["name"]), list(&["name", "inactive"])]).await?;
    let (active, inactive) = (active?, inactive?);
    let dumps = names(&inactive).map(|it| Command::new("pool-dumpxml").with("pool", it)).collect();
    let mut folders = Vec::new();
    for dump in host.read(dumps).await? {
        let Some(text) = found(dump)? else { continue };
        folders.extend(xml::parse(&text)?.value("target/path"));
    }
    absent.retain(|it| match &it.source {
        Source::Volume { pool, .. } => names(&active).all(|name| name != pool),
        other => folders.iter().any(|folder| Path::new(&other.name()).starts_with(folder)),
    });
    Ok(absent)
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
