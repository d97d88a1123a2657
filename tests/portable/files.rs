//! A VM that is kept in a file.

use serde_json::json;
use vmjobs_schemas::{Code, Power};

use super::{Adapter, is_frugal, trial::try_each, wish};

pub async fn an_export_stays_true_through_actions_and_an_edit_changes_that_alone<A: Adapter>() {
    let seeds = if is_frugal::<A>() { 0..1 } else { 0..3 };
    try_each::<A, _>(3, seeds.map(|seed| (seed, Power::Running, ())), async |trial, ()| {
        let file = trial.export().await;
        let run = trial.unjudged(file.clone()).await;
        run.require(run.succeeded() && run.writes == 0, "an export changes nothing", run.ending());

        let mut edits = A::wishes(&mut trial.rng);
        edits.push(wish(&mut trial.rng, "labels.team", json!(["db"])));
        for (path, value) in edits {
            let (mut edited, mut alone) = (file.clone(), file.clone());
            let pointer = format!("/spec/{}", path.replace('.', "/"));
            let Some(field) = edited.pointer_mut(&pointer).filter(|field| !field.is_object()) else {
                continue;
            };
            (*field, alone["spec"]) =
                (value.clone(), path.rsplit('.').fold(value, |inner, name| json!({name: inner})));
            let (found, expected) = (trial.compare(&edited).await, trial.compare(&alone).await);
            run.require(
                found == expected,
                "an edit changes that value alone",
                format!("{path}: {found:?}, not {expected:?}"),
            );
        }

        let snapshot = json!({"snapshot": "one"});
        let actions = [
            json!({"action": "stop"}),
            json!({"action": "snapshot", "params": snapshot}),
            json!({"action": "start"}),
            json!({"action": "rollback", "params": snapshot}),
            json!({"action": "delete_snapshot", "params": snapshot}),
            json!({"action": "rebuild", "spec": {"image": A::PROFILE.image}}),
        ];
        for action in actions
            .into_iter()
            .filter(|it| !A::PROFILE.pools && !A::PROFILE.lacks.iter().any(|lacked| it["action"] == *lacked))
        {
            trial.prepare(action.clone()).await;
            let found = trial.compare(&file).await;
            run.require(
                found.changes.is_empty() && found.error.is_none(),
                "no action outdates an export",
                format!("{action}: {found:?}"),
            );
        }
        trial.prepare(trial.deletion()).await;
        if !file["expect"]["uid"].is_null() {
            trial.refused(file, Code::PreconditionFailed).await;
        }
    })
    .await;
}
