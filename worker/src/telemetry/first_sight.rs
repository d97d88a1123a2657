//! Shows each new counter and histogram to each Prometheus at zero, once.
//!
//! `increase()` sees nothing in a series that first appears at 1, so a worker's first failure or first slow job would
//! count for nothing. Making every series beforehand would take far too many, and would still miss what a worker does
//! before it is first scraped.

use std::{
    collections::HashMap,
    hash::BuildHasher,
    net::IpAddr,
    time::{Duration, Instant},
};

use prometheus::proto::{Metric, MetricFamily, MetricType};

/// The longest scrape interval that is served. A scraper that has changed its address looks like a new one, and would
/// take a zero for a restart and count the series twice, so none that is older gets one.
const NEW_FOR: Duration = Duration::from_secs(120);
const MOST_SCRAPERS: usize = 64;

/// What tells one Prometheus from another.
#[derive(PartialEq, Eq, Hash)]
pub struct Scraper {
    pub address: IpAddr,
    pub agent: String,
}

pub(super) struct FirstSights {
    /// By the hash of its name and labels, when each series was first shown to any scraper, if it was new then.
    series: HashMap<u64, Option<Instant>>,
    /// When the worker was last scraped, or else started.
    last_look: Instant,
    /// When each last scraped.
    scrapers: HashMap<Scraper, Instant>,
}

impl FirstSights {
    pub fn new(now: Instant) -> Self {
        Self { series: HashMap::new(), last_look: now, scrapers: HashMap::new() }
    }

    pub fn zero_new_series(&mut self, families: &mut [MetricFamily], scraper: Scraper, now: Instant) {
        self.scrapers.retain(|_, scraped| now - *scraped < NEW_FOR);
        // One that is not remembered would get nothing but zeros.
        if self.scrapers.len() >= MOST_SCRAPERS && !self.scrapers.contains_key(&scraper) {
            return;
        }
        // What was counted during a gap in scraping would look as if it had all happened just now.
        let born = (now - std::mem::replace(&mut self.last_look, now) < NEW_FOR).then_some(now);
        let last_scrape = self.scrapers.insert(scraper, now);
        for family in families.iter_mut().filter(|family| family.get_field_type() != MetricType::GAUGE) {
            let (name, kind) = (family.name().to_owned(), family.get_field_type());
            for series in family.mut_metric() {
                let labels: Vec<_> = series.get_label().iter().map(|label| label.value()).collect();
                let id = self.series.hasher().hash_one((&name, labels));
                let first_shown =
                    self.series.entry(id).or_insert(born).filter(|shown| now - *shown < NEW_FOR);
                if first_shown.is_some() && last_scrape < first_shown {
                    zero(series, kind);
                }
            }
        }
    }
}

fn zero(series: &mut Metric, kind: MetricType) {
    if kind == MetricType::HISTOGRAM {
        let mut buckets = series.get_histogram().get_bucket().to_vec();
        buckets.iter_mut().for_each(|bucket| bucket.set_cumulative_count(0));
        let mut empty = prometheus::proto::Histogram::default();
        empty.set_bucket(buckets);
        series.set_histogram(empty);
    } else {
        series.set_counter(Default::default());
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{IntCounterVec, Opts, core::Collector};

    use super::*;

    #[test]
    fn each_scraper_sees_a_new_series_at_zero_once_and_never_an_old_one() {
        let counters = IntCounterVec::new(Opts::new("total", "A count."), &["name"]).unwrap();
        let start = Instant::now();
        let mut sights = FirstSights::new(start);
        let mut scrape = |host: u8, second: u64| {
            let (mut families, address) = (counters.collect(), [10, 0, 0, host].into());
            let scraper = Scraper { address, agent: String::new() };
            sights.zero_new_series(&mut families, scraper, start + Duration::from_secs(second));
            families[0].get_metric().iter().map(|series| series.get_counter().get_value()).sum::<f64>()
        };
        counters.with_label_values(&["first"]).inc();
        assert_eq!([scrape(1, 0), scrape(2, 5), scrape(1, 15)], [0.0, 0.0, 1.0]);
        counters.with_label_values(&["second"]).inc_by(10);
        assert_eq!([scrape(2, 20), scrape(1, 30), scrape(2, 35), scrape(1, 45)], [1.0, 1.0, 11.0, 11.0]);
        assert_eq!([scrape(3, 200), scrape(1, 900)], [11.0, 11.0]);
        counters.with_label_values(&["in a gap"]).inc_by(100);
        assert_eq!(scrape(1, 2000), 111.0);
    }
}
