//! What every VM's configuration names. Proxmox lists neither uids nor who uses a volume, so this takes a call for
//! each VM. Only jobs that destroy ask, those that run at once share one survey, and it covers one node if that will do.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use parking_lot::Mutex;
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use super::{Cluster, shared::Shared, vm::configured};
use crate::proxmox::model::Drive;

/// A job reads its VM after each step, and one survey serves it for this long after it has ended.
const SERVES_A_JOB_FOR: Duration = Duration::from_secs(30);
/// A node has only a few API workers, which its other clients need too.
const CALLS_TO_A_NODE: usize = 2;

#[derive(Default)]
pub struct Surveys {
    /// By the node that it covers, or `None` for all.
    latest: Mutex<HashMap<Option<String>, Arc<Shared<Survey>>>>,
    /// When each job first asked, and when it got its answer.
    asked: Mutex<HashMap<Uuid, (Instant, Instant)>>,
    /// The last one of all nodes, for the VMs of a node that has gone offline since.
    earlier: Mutex<Survey>,
}

#[derive(Clone, Default)]
pub struct Survey {
    pub vms: BTreeMap<u32, Arc<Holdings>>,
    /// The VMs that were never read, with their nodes, which are offline.
    pub unknown: BTreeMap<u32, String>,
}

pub struct Holdings {
    pub uid: Option<String>,
    pub name: Option<String>,
    /// Staged ones, and what is in CD drives, included.
    pub volumes: Vec<Drive>,
}

impl Cluster {
    /// A survey of one `node` or of all, begun after the read in which the job with this marker first asked for one.
    pub(super) async fn survey(
        &self,
        marker: Uuid,
        node: Option<&str>,
        began: Instant,
    ) -> Result<Arc<Survey>, Fault> {
        let moment = {
            let mut asked = self.surveys.asked.lock();
            asked.retain(|_, (_, answered)| answered.elapsed() < SERVES_A_JOB_FOR);
            asked.get(&marker).map_or(began, |(moment, _)| *moment)
        };
        let latest = self.surveys.latest.lock().entry(node.map(String::from)).or_default().clone();
        let survey = latest.since(moment, Box::pin(self.take_survey(node, began))).await?;
        self.surveys.asked.lock().entry(marker).or_insert((moment, Instant::now()));
        Ok(survey)
    }

    async fn take_survey(&self, node: Option<&str>, began: Instant) -> Result<Survey, Fault> {
        let listing = self.directory.listing(&self.client, began).await?;
        let mut hosts = BTreeMap::<String, Vec<u32>>::new();
        for (id, guest) in listing.iter().filter(|(_, guest)| guest.r#type == "qemu") {
            if node.is_none_or(|node| node == guest.node) {
                hosts.entry(guest.node.clone()).or_default().push(*id);
            }
        }
        let answers = join_all(hosts.iter().map(|(host, ids)| self.survey_node(host, ids.clone()))).await;
        // A call that fails shows no more than that, so only the cluster's word makes a node offline.
        let nodes = match answers.iter().any(Result::is_err) {
            true => self.directory.nodes.list(&self.client).await?,
            false => Vec::new(),
        };
        let is_offline = |host: &str| nodes.iter().any(|it| it.node == host && it.is_offline());

        let (mut survey, mut earlier) = (Survey::default(), self.surveys.earlier.lock());
        for ((host, ids), answer) in hosts.iter().zip(answers) {
            match answer {
                Ok(vms) => survey.vms.extend(vms.into_iter().flatten()),
                Err(fault) if fault.failure().code == Code::Unreachable && is_offline(host) => {
                    for id in ids {
                        match earlier.vms.get(id) {
                            Some(holdings) => drop(survey.vms.insert(*id, holdings.clone())),
                            None => drop(survey.unknown.insert(*id, host.clone())),
                        }
                    }
                }
                Err(fault) => return Err(fault),
            }
        }
        if node.is_none() {
            earlier.clone_from(&survey);
        }
        Ok(survey)
    }

    async fn survey_node(
        &self,
        node: &str,
        ids: Vec<u32>,
    ) -> Result<Vec<Option<(u32, Arc<Holdings>)>>, Fault> {
        stream::iter(ids)
            .map(|id| self.holdings(node, id))
            .buffer_unordered(CALLS_TO_A_NODE)
            .try_collect()
            .await
    }

    /// `None` if the VM has been deleted meanwhile.
    async fn holdings(&self, node: &str, id: u32) -> Result<Option<(u32, Arc<Holdings>)>, Fault> {
        let vm = match self.client.settings(node, id).await {
            Ok(settings) => Some(configured(id, node, settings)),
            // It has moved or gone, and a VM's permissions are deleted with it.
            Err(fault) if matches!(fault.failure().code, Code::NotFound | Code::PermissionDenied) => {
                self.directory.by_id(&self.client, id).await?
            }
            Err(fault) => return Err(fault),
        };
        let Some(vm) = vm else { return Ok(None) };
        let mut volumes = BTreeMap::new();
        for config in [&vm.in_force, &vm.config] {
            for drive in config.drives().map(|(_, drive)| drive).chain(config.volumes()) {
                volumes.insert(drive.volume().to_owned(), drive);
            }
        }
        let (name, volumes) = (vm.name().map(String::from), volumes.into_values().collect());
        Ok(Some((id, Arc::new(Holdings { uid: vm.uid(), name, volumes }))))
    }
}
