//! The routes under `/v1`. Each module lists its own, beside their handlers.

mod batches;
mod compare;
mod dead;
mod events;
mod history;
mod jobs;
mod nodes;
mod request;
mod results;
mod schedules;
mod submit;
mod targets;
mod undo;
mod vms;
mod wait;
mod workers;

use axum::Json;
use vmjobs_schemas::api::Me;

use self::request::ApiRequest;
use super::{
    guard::Need,
    route::{Owners, Route},
};

pub fn routes() -> impl Iterator<Item = Route> {
    let me = Route::get("/v1/me", async |request: ApiRequest| Json(request.caller.me()))
        .is("show_me", Need::Client, "The calling client and its rights")
        .for_owners(Owners::Optional)
        .gives::<Me>("The client.");
    [
        submit::routes(),
        jobs::routes(),
        results::routes(),
        targets::routes(),
        nodes::routes(),
        vms::routes(),
        compare::routes(),
        history::routes(),
        batches::routes(),
        undo::routes(),
        schedules::routes(),
        dead::routes(),
        events::routes(),
        workers::routes(),
        vec![me],
    ]
    .into_iter()
    .flatten()
    .map(Route::checked)
}
