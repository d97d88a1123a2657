use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::*;

const LAB: &str = "[targets.lab]\ndriver = 'proxmox'\nurl = 'http://127.0.0.1:1'\ntoken = 'a@pve!b=c'\n";

fn parse(text: &str) -> anyhow::Result<Config> {
    Config::parse(text, |_| None)
}

fn lab(settings: &str) -> Target {
    parse(&format!("{LAB}{settings}")).unwrap().targets.pop_first().unwrap().1
}

#[test]
fn a_bad_setting_is_named_and_no_secret_is_shown() {
    for (text, expected) in [
        ("leese = '3s'".to_owned(), "leese: unknown field; did you mean `lease`?"),
        ("lease = 30".into(), "lease: `30` is not a length of time"),
        ("lease = '1ms'".into(), "lease: must be at least 500ms"),
        ("\nredis_url = redis://:hunter2@h".into(), "line 2: redis_url: "),
        ("amqp_url: amqp://jobs:hunter2@h?heartbeat=10".into(), "line 1: "),
        ("[webhooks.billing]\nsecret 'whsec_hunter2='".into(), "line 2: "),
        ("lease =\u{a0}'3s'".into(), "the line has a no-break space"),
        ("max_jobs = 0".into(), "max_jobs: expected a whole number in range, above zero"),
        ("lease = '3s'\nlease = '4s'".into(), "line 2: lease: duplicate key"),
        ("redis_url = 'hunter2'\nredis_url_env = 'X'".into(), "give only one of `redis_url`"),
        ("redis_url_file = '/no/such/file'".into(), "redis_url: cannot read /no/such/file"),
        ("[target.lab]".into(), "target: unknown field; did you mean `targets`?"),
        ("[targets.'a.b']".into(), "targets.a.b: must be 1 to 64 letters"),
        (
            "[targets.lab]\ndriver = 'proxmux'".into(),
            "targets.lab.driver: unknown value `proxmux`; did you mean",
        ),
        (
            format!("{LAB}max_concurent = 2"),
            "targets.lab.max_concurent: unknown field; did you mean `max_concurrent`?",
        ),
        (format!("{LAB}max_concurrent = 0"), "targets.lab.max_concurrent: "),
        (format!("{LAB}reserved_slots = 8"), "targets.lab.reserved_slots: must be less than"),
        (format!("{LAB}rate_limit = '0/s'"), "targets.lab.rate_limit: expected a rate above zero"),
        (
            format!("{LAB}windows = [{{from = '01:00', to = '02:00', time_zone = 'Mars'}}]"),
            "windows.0.time_zone: `Mars`",
        ),
    ] {
        let opened =
            parse(&text).and_then(|config| Ok(config.platforms(&CallMetrics::default()).map(drop)?));
        let message = opened.unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{text}: {message}");
    }
}

#[test]
fn the_environment_replaces_a_setting_in_any_of_its_forms() {
    let environment = |name: &str| match name {
        "VMJOBS_REDIS_URL" => Some("redis://from-environment".to_owned()),
        "VMJOBS_MAX_JOBS" => Some("7".to_owned()),
        "VMJOBS_LEASE" => Some("5s".to_owned()),
        _ => None,
    };
    let config = Config::parse("redis_url_file = '/no/such/file'\nlease = '1m'", environment).unwrap();
    assert_eq!(config.redis_url.unwrap().read().unwrap().expose_secret(), "redis://from-environment");
    assert_eq!((config.max_jobs.get(), config.lease), (7, Period::from_secs(5)));
}

#[test]
fn a_rate_is_the_time_between_starts() {
    for (written, milliseconds) in
        [("'10/s'", 100), ("'30 / min'", 2000), ("'5/10s'", 2000), ("4", 250), ("0.5", 2000)]
    {
        let rate = lab(&format!("rate_limit = {written}")).rate_limit.unwrap();
        assert_eq!(rate.interval, Duration::from_millis(milliseconds), "{written}");
    }
}

fn windows(fields: &str, now: &str) -> Vec<String> {
    let target = lab(&format!("windows = [{{{fields}, time_zone = 'Europe/Berlin'}}]"));
    let coming = target.coming_windows(now.parse::<Timestamp>().unwrap()).unwrap();
    let shown = |(opens, closes): &(Timestamp, Timestamp)| {
        format!("{} to {}", opens.strftime("%d %H:%M"), closes.strftime("%d %H:%M"))
    };
    coming.iter().take(3).map(shown).collect()
}

#[test]
fn windows_follow_the_wall_clock_when_summer_time_begins() {
    let now = "2027-03-27T00:00:00Z";
    let spanning = ["27 00:00 to 27 03:00", "28 00:00 to 28 02:00", "28 23:00 to 29 02:00"];
    assert_eq!(windows("from = '01:00', to = '04:00'", now), spanning);
    let opening_in_the_gap = ["27 01:30 to 27 02:30", "28 01:00 to 28 01:30", "29 00:30 to 29 01:30"];
    assert_eq!(windows("from = '02:30', to = '03:30'", now), opening_in_the_gap);
    let wholly_in_the_gap = ["27 01:00 to 27 01:45", "29 00:00 to 29 00:45", "30 00:00 to 30 00:45"];
    assert_eq!(windows("from = '02:00', to = '02:45'", now), wholly_in_the_gap);
}

#[test]
fn a_window_past_midnight_belongs_to_the_day_on_which_it_opens() {
    // Asked on Sunday at 01:00, an hour or two before summer time ends.
    let coming = windows("days = ['sat'], from = '22:00', to = '04:00'", "2027-10-30T23:00:00Z");
    assert_eq!(coming, ["30 20:00 to 31 03:00", "06 21:00 to 07 03:00", "13 21:00 to 14 03:00"]);
}

#[test]
fn every_setting_is_compared_between_workers_or_is_one_workers_own() {
    let is_own = |name: &str| {
        let own = [
            "listen",
            "request_timeout",
            "namespace",
            "max_jobs",
            "metrics_interval",
            "log",
            "otlp_endpoint",
        ];
        own.contains(&name) || ["amqp_", "redis_", "tls_"].iter().any(|start| name.starts_with(start))
    };
    let profile = parse(LAB).unwrap().profile();
    for name in fields::of::<Config>()
        .iter()
        .filter(|name| !["targets", "clients", "webhooks", "schedules"].contains(name))
    {
        assert!(is_own(name) || profile.settings.contains_key(*name), "add `{name}` to `Config::profile`");
    }
    for name in fields::of::<Target>().iter().filter(|name| **name != "replaces") {
        assert!(profile.targets["lab"].contains_key(*name), "add `{name}` to `Target::shared`");
    }
}

#[test]
fn profiles_differ_in_meaning_and_never_in_a_secret() {
    let profile = |top: &str, secret: &str, targets: &str, more: &str| {
        let key = secret.repeat(4);
        let text = format!(
            "{top}\n[targets.lab]\ndriver = 'proxmox'\nurl = 'http://{secret}@127.0.0.1:1'\ntoken = 'a@pve!b={secret}'\n{more}
            [clients.portal]\ntoken = '{key}'\ntargets = {targets}
            [webhooks.billing]\nurl = 'http://127.0.0.1:1/{secret}?{secret}'\nsecret = 'whsec_{key}'"
        );
        parse(&text).unwrap().profile()
    };
    let ours = profile("lease = '60s'", "hunter22", "['a', 'b']", "");
    // Being equal, the two hold nothing that is derived from a secret.
    assert_eq!(ours, profile("lease = '1m'\nmax_jobs = 3", "swordfsh", "['b', 'a']", ""));

    let theirs = profile("", "hunter22", "['a']", "rate_limit = 3\n[targets.other]\ndriver = 'gce'");
    let differing: Vec<_> = ours.differences(&theirs).into_iter().map(|it| it.setting).collect();
    assert_eq!(differing, ["lease", "clients.portal", "targets.lab.rate_limit"]);
    assert_eq!(ours.differences(&parse("lease = '1m'").unwrap().profile()).len(), 2);
}
