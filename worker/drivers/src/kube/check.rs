//! For `vmjobs-worker check`: asks the cluster what the credential may do.

use http::Method;
use serde_json::json;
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
            if need.subresource.is_empty() && !self.serves(&need.kind).await? {
                findings.push(
                    need.unmet(format!("the cluster does not serve {resource} in {}", need.kind.api_version)),
                );
            }
            for verb in need.verbs {
                let privilege = format!("{verb} {resource} in namespace {}", self.namespace);
                findings.push(match self.allows(need, verb).await? {
                    true => Finding::Good(format!("may {privilege}")),
                    false => need.unmet(format!("may not {privilege}")),
                });
            }
        }
        Ok(())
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
