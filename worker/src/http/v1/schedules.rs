use axum::Json;
use vmjobs_schemas::api::ScheduleList;

use super::request::ApiRequest;
use crate::http::{guard::Need, problem::Refusal, route::Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/schedules", list)
            .is(
                "list_schedules",
                Need::Client,
                "The schedules on the client's targets, with their last and next firings",
            )
            .gives::<ScheduleList>("The schedules."),
    ]
}

async fn list(request: ApiRequest) -> Result<Json<ScheduleList>, Refusal> {
    let mut schedules = request.api.store.schedules().await?;
    schedules.retain(|schedule| request.caller.sees(&schedule.target));
    Ok(Json(ScheduleList { schedules }))
}
