//! What has happened to one VM.

use axum::Json;
use jiff::Timestamp;
use serde_json::json;
use vmjobs_schemas::{
    Name, Owner,
    api::{History, HistoryEntry},
};

use super::{
    request::ApiRequest,
    vms::{VmPath, glance, inventory, may_see, missing, target_and_vm},
};
use crate::{
    http::{
        guard::Need,
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::StoredHistory,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/targets/{name}/vms/{vm}/history", show)
            .is(
                "show_history",
                Need::Client,
                "What jobs have done to a VM, and what they found changed outside vmjobs",
            )
            .query(
                "since",
                json!({"type": "string", "format": "date-time"}),
                "Only entries from this time on.",
            )
            .query("uid", json!({"type": "string"}), "This VM, whichever has the name now.")
            .limit()
            .for_owners(Owners::One)
            .gives::<History>(
                "The history of the VM that has this name or id, or else of the last one that had it.",
            )
            .may_refuse(&[Kind::NotServedHere, Kind::PlatformError, Kind::InvalidState]),
    ]
}

async fn show(request: ApiRequest, path: VmPath) -> Result<Json<History>, Refusal> {
    let ((target, vm), query) = (target_and_vm(path)?, &request.query);
    let (uid, since, limit) = (query.one::<Name>("uid")?, query.one::<Timestamp>("since")?, query.limit()?);
    let inventory = inventory(&request, &target).await?;
    // Only the platform knows who has a name now, or whose a VM is: either may have changed with no job.
    let is_asked = uid.is_none() || request.owner.is_some();
    let live = if is_asked { glance(&request, inventory, &target, &vm, &[]).await? } else { None };
    if live.as_ref().is_some_and(|live| !may_see(&request, inventory, &live.labels)) {
        return Err(missing(&target, &vm));
    }
    let live_uid = live.as_ref().map(|live| live.resource.uid.as_deref().unwrap_or_default());
    let wanted = uid.as_deref().or(live_uid);
    let is_live = wanted.is_some() && wanted == live_uid;

    let known = live.as_ref().map(|live| &live.resource).filter(|it| is_live && it.uid.is_some());
    let stored = request.api.store.history(&target, known, wanted.unwrap_or(&vm), limit + 1).await?;
    let Some(stored) = stored.filter(|stored| wanted.is_none_or(|uid| uid == stored.uid)) else {
        let uid = wanted.filter(|_| is_live).ok_or_else(|| missing(&target, &vm))?.into();
        return Ok(Json(History {
            uid,
            deleted: false,
            missing: false,
            state: None,
            entries: Vec::new(),
            has_more: false,
        }));
    };
    let StoredHistory { uid, was_deleted, name, mut state, mut entries } = stored;
    let is_id = vm.bytes().all(|byte| byte.is_ascii_digit()) || *vm == uid;
    if wanted.is_none() && !is_id && name.as_ref().is_some_and(|name| *name != *vm) {
        // It has been renamed, and the name is nobody's.
        return Err(missing(&target, &vm));
    }
    if let (Some(owner), label) = (&request.owner, inventory.owner_label.as_deref().unwrap_or_default()) {
        // One that is not known to be deleted may have gone to somebody else, under another name.
        if !is_live && !was_deleted {
            return Err(missing(&target, &vm));
        } else if state.as_ref().is_some_and(|state| state["labels"][label] == **owner) {
            keep_to(owner, label, &mut entries);
        } else if is_live {
            (state, entries) = (None, Vec::new());
        } else {
            return Err(missing(&target, &vm));
        }
    }
    entries.retain(|entry| since.is_none_or(|since| entry.at >= since));
    let has_more = entries.len() > limit as usize;
    entries.truncate(limit as usize);
    Ok(Json(History {
        uid,
        deleted: !is_live && was_deleted,
        missing: is_asked && !is_live,
        state,
        entries,
        has_more,
    }))
}

/// Leaves what has happened since the VM became this owner's, and of others' jobs only what they did.
fn keep_to(owner: &Owner, label: &str, entries: &mut Vec<HistoryEntry>) {
    let path = format!("labels.{label}");
    let made_for_owner = |entry: &HistoryEntry| entry.owner.as_ref() == Some(owner);
    // An entry that was cut short may have lost that very change.
    let may_hand_over = |entry: &HistoryEntry| {
        entry.owner.is_some() || entry.omitted.is_some() || entry.changes.iter().any(|it| it.path == path)
    };
    let theirs = entries.iter().position(|entry| may_hand_over(entry) && !made_for_owner(entry));
    entries.truncate(theirs.unwrap_or(usize::MAX));
    for entry in entries.iter_mut().filter(|entry| !made_for_owner(entry)) {
        (entry.key, entry.owner, entry.client, entry.actor) = Default::default();
    }
}
