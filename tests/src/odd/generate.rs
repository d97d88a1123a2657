//! Seeded properties and bodies, all of which RabbitMQ accepts.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::raw::{FRAME_BYTES, Properties, field, sized};

/// The headers that the broker or a worker gives a meaning to.
const MEANINGFUL: [&str; 12] = [
    "traceparent",
    "vmjobs-held",
    "vmjobs-id",
    "vmjobs-reason",
    "vmjobs-seal",
    "vmjobs-sender",
    "vmjobs-failures",
    "vmjobs-binary-correlation-id",
    "x-death",
    "x-delivery-count",
    "x-first-death-queue",
    "timestamp_in_ms",
];

/// What must become of a valid job that is sent in an [`OddMessage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Admitted,
    /// It has a `priority` or an `expiration`.
    Rejected,
}

/// All of a message but its body.
#[derive(Clone, Debug)]
pub struct OddMessage {
    pub routing_key: Vec<u8>,
    /// It has no `user_id`. Leave 300 bytes of the frame for whatever you add.
    pub properties: Properties,
    pub fate: Fate,
}

impl OddMessage {
    /// `reply_to` may name the queues of `namespace`, and never another that exists.
    pub fn generate(rng: &mut Rng, namespace: &str) -> Self {
        let mut maybe_text = || rng.bool().then(|| text(rng));
        let mut properties = Properties {
            content_type: maybe_text(),
            content_encoding: maybe_text(),
            correlation_id: maybe_text(),
            message_id: maybe_text(),
            kind: maybe_text(),
            app_id: maybe_text(),
            cluster_id: maybe_text(),
            ..Properties::default()
        };
        // None of these times makes a job too old to run.
        properties.timestamp =
            pick(rng, &[None, Some(0), Some(1), Some(1 << 47), Some(1 << 63), Some(u64::MAX)]);
        properties.reply_to = rng.bool().then(|| reply_to(rng, namespace));
        properties.headers = (0..rng.usize(..6)).flat_map(|_| header(rng)).collect();
        let mut fate = Fate::Rejected;
        match rng.u8(..12) {
            0 => properties.priority = Some(pick(rng, &[1, 3, 5, 9, 255])),
            1 => properties.expiration = Some(b"86400000".into()),
            _ => (properties.priority, fate) = (pick(rng, &[None, None, Some(0), Some(4)]), Fate::Admitted),
        }
        if rng.u8(..10) == 0 {
            let room = FRAME_BYTES.saturating_sub(properties.encode(0).len() + 320);
            let filler =
                if rng.bool() { sized(b'S', vec![b'f'; room]) } else { sized(b'A', vec![b'V'; room]) };
            properties.headers.extend(field("filler", &filler));
        }
        let routing_key = pick(rng, &["", "any", "#", "ü", "a.b.c"]).into();
        Self { routing_key, properties, fate }
    }
}

/// A body in which no key can be read.
pub fn not_a_job(rng: &mut Rng) -> Vec<u8> {
    let job = br#"{"key": "cut", "target": "lab", "vm": "web-1", "action": "read"}"#;
    match rng.u8(..8) {
        0 => Vec::new(),
        1 => job[..rng.usize(..job.len())].into(),
        2 => [job, &b"\0"[..]].concat(),
        3 => pick(rng, &["[", "{\"a\":"]).repeat(rng.usize(1..20_000)).into(),
        // A reason that quoted either of these would not fit in a frame.
        4 => format!("{{\"{}\": 1}}", "é".repeat(FRAME_BYTES / 2)).into(),
        5 => format!("{{\"action\": \"{}\"}}", "a".repeat(FRAME_BYTES)).into(),
        6 => pick(rng, &["null", "1e999", r#"{"key": "\ud800"}"#, r#"{"key": ""}"#, r#"{"key": ["k"]}"#])
            .into(),
        _ => [vec![0xff], bytes(rng, 2000)].concat(),
    }
}

/// A `read` job with this key, and odd values in some of its fields. It is admitted or rejected.
pub fn odd_job(rng: &mut Rng, key: &str, target: &str) -> Vec<u8> {
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(30), "]".repeat(30));
    let long = format!("\"{}\"", "é".repeat(pick(rng, &[100, 10_000])));
    let values = [
        "null",
        "true",
        "-1",
        "1e308",
        "18446744073709551616",
        "[]",
        "{}",
        r#""""#,
        r#""\u0000""#,
        r#""\ud800""#,
        r#""a.#*""#,
        r#""9999-12-30T00:00:00Z""#,
        r#""-009999-01-03T00:00:00Z""#,
        r#"["\u2028"]"#,
        r#"{"id": "ü\"\\"}"#,
        r#"{"\u0000": 1e-400, "": "\u0000"}"#,
        &deep,
        &long,
    ];
    let names =
        ["vm", "metadata", "metadata", "not_before", "expires_at", "after", "batch", "expect", "params", "?"];
    let mut fields = BTreeMap::from([("vm", r#""web-1""#), ("action", r#""read""#)]);
    for _ in 0..rng.usize(1..3) {
        fields.insert(pick(rng, &names), pick(rng, &values));
    }
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name:?}: {value}")).collect();
    format!("{{\"key\": {key:?}, \"target\": {target:?}, {}}}", fields.join(", ")).into()
}

fn reply_to(rng: &mut Rng, namespace: &str) -> Vec<u8> {
    match rng.u8(..4) {
        0 => format!("{namespace}.{}", pick(rng, &["intake", "hold", "audit", "dead", "results"])).into(),
        1 => format!("amq.rabbitmq.reply-to.{}", pick(rng, &["", ".", "a.b", "g1gA.AAAA", "%%%.%"])).into(),
        2 => Vec::new(),
        _ => [&b"nobody."[..], &bytes(rng, 248)].concat(),
    }
}

fn header(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..8) {
        0 => {
            let keys: Vec<_> = (0..rng.usize(..4)).flat_map(|_| sized(b'S', text(rng))).collect();
            field(pick(rng, &["CC", "BCC"]), &sized(b'A', keys))
        }
        1 => {
            let (depth, in_tables) =
                (pick(rng, &[15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 129, 1000]), rng.bool());
            let wrap = |inner: Vec<u8>, _| {
                if in_tables { sized(b'F', field("n", &inner)) } else { sized(b'A', inner) }
            };
            field("deep", &(0..depth).fold(vec![b'V'], wrap))
        }
        2 | 3 => field(pick(rng, &MEANINGFUL), &value(rng, 2)),
        _ => field(text(rng), &value(rng, 2)),
    }
}

/// Of any type that RabbitMQ knows.
fn value(rng: &mut Rng, depth: u8) -> Vec<u8> {
    let kind =
        pick(rng, if depth == 0 { &b"VtbBsuIiDlLTfdSx"[..] } else { &b"VtbBsuIiDlLTfdSxSSAAAFFF"[..] });
    let mut fixed = |size| (0..size).map(|_| rng.u8(..)).collect::<Vec<_>>();
    let contents = match kind {
        b'V' => Vec::new(),
        b't' | b'b' | b'B' => fixed(1),
        b's' | b'u' => fixed(2),
        b'I' | b'i' => fixed(4),
        b'D' => fixed(5),
        b'l' | b'L' | b'T' => fixed(8),
        // The broker takes only finite numbers.
        b'f' => rng.f32().to_be_bytes().into(),
        b'd' => rng.f64().to_be_bytes().into(),
        b'S' | b'x' => return sized(kind, text(rng)),
        b'A' => {
            return sized(kind, (0..rng.usize(..4)).flat_map(|_| value(rng, depth - 1)).collect::<Vec<_>>());
        }
        _ => {
            let entries = (0..rng.usize(..4)).flat_map(|_| field(text(rng), &value(rng, depth - 1)));
            return sized(kind, entries.collect::<Vec<_>>());
        }
    };
    [vec![kind], contents].concat()
}

/// At most 255 bytes, which often are no text.
fn text(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..7) {
        0 => Vec::new(),
        1 => rng.u128(..).to_be_bytes().into(),
        2 => vec![pick(rng, &[0, 0xff, b'"', b'a']); 255],
        3 => "naïve \u{1f4a5}\n\0\\".into(),
        4 => b"cut short \xf0\x9f".into(),
        5 => bytes(rng, 255),
        _ => (0..8).map(|_| rng.alphanumeric() as u8).collect(),
    }
}

fn bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
