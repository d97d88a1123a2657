//! Which cluster a target's addresses lead to.

use vmjobs_engine::{Fault, Installation};
use vmjobs_schemas::{Code, Failure};

use super::client::Client;
use crate::common::gather_ids;

/// `addresses` has a client for each address alone, if there are several.
pub async fn of(client: &Client, addresses: &[(String, Client)]) -> Result<Installation, Fault> {
    let mut questions = Vec::new();
    for (_, alone) in addresses {
        questions.push(alone.authority());
    }
    if questions.is_empty() {
        questions.push(client.authority());
    }
    let ids = gather_ids(questions).await?;
    if ids.len() > 1 {
        return Err(Failure::new(Code::InvalidSpec, "url: these addresses are of different clusters").into());
    }
    Ok(Installation::new(ids, client.origins()))
}
