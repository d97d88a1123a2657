//! Messages that could not be read as jobs.

use axum::Json;
use vmjobs_schemas::{
    Problem,
    api::{DeadList, Deleted, Replay, Replayed},
};

use super::request::ApiRequest;
use crate::http::{
    guard::Need,
    input::Body,
    problem::{Kind, Refusal},
    route::Route,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/dead", list)
            .is(
                "list_dead",
                Need::OperatorOfEveryTarget,
                "The oldest dead messages, which stay where they are",
            )
            .limit()
            .gives::<DeadList>("The messages, without their bodies."),
        Route::post("/v1/dead/replay", replay)
            .is(
                "replay_dead",
                Need::OperatorOfEveryTarget,
                "Send dead messages to intake, as from their senders",
            )
            .takes::<Replay>()
            .gives::<Replayed>("How many were sent."),
        Route::post("/v1/dead/delete", delete)
            .is("delete_dead", Need::OperatorOfEveryTarget, "Delete dead messages for good")
            .takes::<Replay>()
            .gives::<Deleted>("How many were deleted."),
    ]
}

async fn list(request: ApiRequest) -> Result<Json<DeadList>, Refusal> {
    request.on_broker(request.api.dead_queue.list(request.query.limit()? as usize)).await.map(Json)
}

async fn replay(request: ApiRequest, body: Body) -> Result<Json<Replayed>, Refusal> {
    let replayed = request.on_broker(request.api.dead_queue.replay(&selection(body)?)).await?;
    tracing::info!(client = request.caller.name, replayed, "an operator replayed dead messages");
    Ok(Json(Replayed { replayed: replayed.into() }))
}

async fn delete(request: ApiRequest, body: Body) -> Result<Json<Deleted>, Refusal> {
    let deleted = request.on_broker(request.api.dead_queue.delete(&selection(body)?)).await?;
    tracing::info!(client = request.caller.name, deleted, "an operator deleted dead messages");
    Ok(Json(Deleted { deleted: deleted.into() }))
}

fn selection(body: Body) -> Result<Replay, Refusal> {
    let wanted: Replay = body.read()?;
    if wanted.all != wanted.ids.is_empty() {
        return Err(Refusal::of_body(
            Kind::InvalidRequest,
            &Problem::new("give either `ids` or `\"all\": true`"),
        ));
    }
    Ok(wanted)
}
