//! Asking a platform which installation it is.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

/// A node that hangs must not keep a worker from the others.
const PATIENCE: Duration = Duration::from_secs(10);

/// The ids that these questions bring, asked side by side of a target's nodes or parts. One that the platform
/// refuses for good brings none. It is an error if none brings any, and one might yet.
pub async fn gather_ids<F: Future<Output = Result<Option<String>, Fault>>>(
    questions: Vec<F>,
) -> Result<BTreeSet<String>, Fault> {
    let patiently: Vec<_> = questions.into_iter().map(|ask| tokio::time::timeout(PATIENCE, ask)).collect();
    let (mut ids, mut trouble) = (BTreeSet::new(), None);
    for answer in join_all(patiently).await {
        match answer {
            Ok(Ok(id)) => ids.extend(id),
            Ok(Err(Fault::Permanent(_))) => {}
            Ok(Err(fault)) => trouble = Some(fault),
            Err(_) => trouble = Some(Fault::Down(Failure::new(Code::Unreachable, "it does not answer"))),
        }
    }
    match trouble {
        Some(fault) if ids.is_empty() => Err(fault),
        _ => Ok(ids),
    }
}
