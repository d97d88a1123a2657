//! A target's cordons, and what its jobs have reserved of its nodes.

use serde::{Deserialize, Serialize};
use vmjobs_engine::{Booking, Bookings, Reservation};

use crate::store::{
    Error, LeaseId, Store,
    script::{Request, Script, encode},
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Ask<'a> {
    target: &'a str,
    #[serde(flatten)]
    job: Option<&'a LeaseId>,
    reserve: Option<String>,
    known: Option<u64>,
}

/// The texts are JSON that Lua never decodes, since it would round large numbers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    cordons: Option<String>,
    reservations: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    number: u64,
    is_over: bool,
    text: String,
}

impl Request for Ask<'_> {
    const SCRIPT: Script = Script::Bookings;
    type Reply = Answer;
}

impl Store {
    /// See [`Journal::bookings`](vmjobs_engine::Journal::bookings). With no `job`, all reservations are given.
    pub async fn bookings(
        &self,
        target: &str,
        job: Option<&LeaseId>,
        reserve: Option<(&Reservation, u64)>,
    ) -> Result<Bookings, Error> {
        let (reserve, known) = reserve.map(|(reservation, known)| (encode(reservation), known)).unzip();
        let Answer { cordons, reservations } = self.ask(&Ask { target, job, reserve, known }).await?;
        let booking = |Entry { number, is_over, text }| Booking {
            number,
            is_over,
            reservation: serde_json::from_str(&text).unwrap_or_default(),
        };
        Ok(Bookings {
            cordoned: cordons.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default(),
            reservations: reservations.into_iter().map(booking).collect(),
        })
    }
}
