//! A client's own results, in order, for as long as they are retained.

use axum::Json;
use serde_json::json;
use vmjobs_schemas::api::ResultPage;

use super::{request::ApiRequest, wait::Waiter};
use crate::{
    http::{
        guard::Need,
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::{Cursor, Expired},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/results", read)
            .is("list_results", Need::Client, "The results of the client's own jobs, oldest first")
            .query(
                "cursor",
                json!({"type": "string"}),
                "The `next` of the page before. Without it, the oldest result that is kept comes first.",
            )
            .waits_for("How long to wait for a result, if there is none yet: at most `5m`.")
            .limit()
            .for_owners(Owners::One)
            .gives::<ResultPage>("One page, which may be empty.")
            .may_refuse(&[Kind::CursorExpired]),
    ]
}

async fn read(request: ApiRequest) -> Result<Json<ResultPage>, Refusal> {
    let (cursor, limit) = (request.query.one::<Cursor>("cursor")?, request.query.limit()?);
    let feed = (request.caller.name.as_str(), request.owner.as_ref());
    let waiter = Waiter::new(&request, request.wait()?);
    loop {
        let page = request.api.store.feed(feed, cursor.as_ref(), limit).await?.map_err(refusal)?;
        if !page.results.is_empty() || page.lost_rejections || waiter.is_over() || !waiter.pause().await {
            return Ok(Json(page));
        }
    }
}

fn refusal(expired: Expired) -> Refusal {
    let cause = match expired {
        Expired::Retired => "results after this cursor are past their retention",
        Expired::Lost => {
            "Redis has lost writes since this cursor was given out, and some results may be gone"
        }
    };
    let advice = "ask with no cursor for all that are kept, and drop the ids that you have seen";
    Refusal::new(Kind::CursorExpired, format_args!("{cause}; {advice}"))
}
