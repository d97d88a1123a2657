//! What the drivers' property tests share: random specs, odd replies, and what every update must keep to.

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::Outcome;

/// A spec, and the JSON pointers of the fields that it leaves out.
pub type PartialSpec = (Value, Vec<&'static str>);

/// A spec of some of `fields`. Each is a JSON pointer, whether it may be null, and a value.
pub fn partial_spec(
    rng: &mut Rng,
    fields: impl IntoIterator<Item = (&'static str, bool, Value)>,
) -> PartialSpec {
    let (mut spec, mut left_out) = (json!({}), Vec::new());
    for (pointer, nullable, value) in fields {
        match rng.u8(..8) {
            0..5 => left_out.push(pointer),
            dice => {
                *pointer[1..].split('/').fold(&mut spec, |at, name| &mut at[name]) =
                    if nullable && dice == 5 { Value::Null } else { value }
            }
        }
    }
    (spec, left_out)
}

/// Applies random specs, one after another, to a VM whose state is `before`. Each may stop it once at
/// most, must leave alone what it leaves out, and then plans nothing; nor does the state that it returns.
///
/// `stops` counts the VM's stops so far, and `field` reads what is compared at a pointer in a state.
pub async fn check_updates(
    seed: u64,
    mut before: Value,
    random_spec: fn(&mut Rng) -> PartialSpec,
    update: impl AsyncFn(Value) -> Outcome,
    stops: impl Fn() -> usize,
    field: fn(&Value, &str) -> Option<Value>,
) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..8 {
        let (spec, left_out) = random_spec(&mut rng);
        let stops_before = stops();
        let after = update(spec.clone()).await.state.expect("an update returns the state");
        assert!(stops() - stops_before <= 1, "seed {seed}: {spec}");
        for pointer in left_out {
            assert_eq!(
                field(&after, pointer),
                field(&before, pointer),
                "seed {seed}: {pointer} after {spec}"
            );
        }
        for again in [&spec, &after] {
            assert_eq!(update(again.clone()).await.steps, [""; 0], "seed {seed}: {again}");
        }
        before = after;
    }
}

/// Puts something odd in place of one value, at any depth.
pub fn corrupt(value: &mut Value, rng: &mut Rng) {
    let junk =
        [json!(null), json!(-1), json!(0), json!(u64::MAX), json!(""), json!("ü/.."), json!([[]]), json!({})];
    corrupt_with(&junk, value, rng);
}

/// Puts one of `junk` in place of one value, at any depth.
pub fn corrupt_with(junk: &[Value], value: &mut Value, rng: &mut Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        Some(child) => corrupt_with(junk, child, rng),
        None => *value = rng.choice(junk).expect("there is junk to choose from").clone(),
    }
}
