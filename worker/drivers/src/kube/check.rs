//! For `vmjobs-worker check`: asks the cluster what the credential may do, and tries that where it is harmless.

use http::Method;
use serde_json::json;
use uuid::Uuid;
use vmjobs_engine::{Fault, Finding};
use vmjobs_schemas::Code;

use super::client::{Client, Exchange, Kind};

/// Verbs that a driver uses on one resource.
pub struct Need {
    pub kind: Kind,
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
    /// What fails without them, if that is not nearly every job.
    pub only_for: Option<&'static str>,
}

impl Need {
    pub const fn new(kind: Kind, verbs: &'static [&'static str], only_for: Option<&'static str>) -> Self {
        Self { kind, subresource: "", verbs, only_for }
    }

    fn unmet(&self, what: String) -> Finding {
        match self.only_for {
            Some(purpose) => Finding::Warning(format!("{what}, which is needed for {purpose}")),
            None => Finding::Problem(what),
        }
    }
}

impl Client {
    pub async fn check(&self, needs: &[Need]) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Err(fault) = self.check_into(needs, &mut findings).await {
            findings.push(fault.into());
        }
        findings
    }

    async fn check_into(&self, needs: &[Need], findings: &mut Vec<Finding>) -> Result<(), Fault> {
        findings.push(Finding::Good(format!("Kubernetes {} takes the credential", self.version().await?)));
        for need in needs {
            let resource = format!("{}/{}", need.kind.plural, need.subresource);
            let resource = resource.trim_end_matches('/');
            let is_served = !need.subresource.is_empty() || self.serves(&need.kind).await?;
            if !is_served {
                findings.push(
                    need.unmet(format!("the cluster does not serve {resource} in {}", need.kind.api_version)),
                );
            }
            for verb in need.verbs {
                let privilege = format!("{verb} {resource} in namespace {}", self.namespace);
                findings.push(if !self.allows(need, verb).await? {
                    need.unmet(format!("may not {privilege}"))
                } else if is_served && let Some(fault) = self.try_out(need, verb).await? {
                    need.unmet(format!("a trial fails ({fault}) to {privilege}"))
                } else {
                    Finding::Good(format!("may {privilege}"))
                });
            }
        }
        Ok(())
    }

    /// Makes the call as a dry run, on an object that does not exist, and gives any answer but "not found". That
    /// shows what a privilege does not: a proxy that bars the method, or an aggregated API that is down.
    async fn try_out(&self, need: &Need, verb: &str) -> Result<Option<Fault>, Fault> {
        let name = format!("vmjobs-check-{}", Uuid::new_v4().simple());
        let (path, dry_run, empty) = (self.path(&need.kind, &[&name]), json!({"dryRun": ["All"]}), json!({}));
        let exchange = match verb {
            _ if need.kind.plural == "*" => return Ok(None),
            "get" if need.subresource.is_empty() => Exchange::read("get", path),
            "list" => Exchange::read("list", self.path(&need.kind, &[]) + "?limit=1"),
            "patch" => Exchange::write("patch", Method::PATCH, path + "?dryRun=All", &empty),
            "delete" => Exchange::write("delete", Method::DELETE, path + "?dryRun=All", &dry_run),
            "update" if !["", "status"].contains(&need.subresource) => {
                self.action(&need.kind, &name, need.subresource, &dry_run)
            }
            // Only a whole, valid object would say anything about a create, or a status.
            _ => return Ok(None),
        };
        let reply = self.exchange(Exchange { writes: false, ..exchange }).await?;
        Ok(if reply.says_missing(&name) { None } else { reply.into_success(&name).err() })
    }

    pub async fn serves(&self, kind: &Kind) -> Result<bool, Fault> {
        if kind.group().is_empty() {
            return Ok(true);
        }
        match self
            .exchange(Exchange::read("discover", format!("/apis/{}", kind.api_version)))
            .await?
            .into_object()
        {
            Err(fault) if fault.failure().code == Code::Unsupported => Ok(false),
            listed => listed.map(|_| true),
        }
    }

    async fn allows(&self, need: &Need, verb: &str) -> Result<bool, Fault> {
        let attributes = json!({
            "namespace": self.namespace, "verb": verb,
            "group": need.kind.group(), "resource": need.kind.plural, "subresource": need.subresource,
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".to_owned();
        let exchange = Exchange { writes: false, ..Exchange::write("review", Method::POST, path, &review) };
        Ok(self.exchange(exchange).await?.into_object()?["status"]["allowed"] == true)
    }
}
