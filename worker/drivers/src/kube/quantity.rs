//! Kubernetes' quantities: `2Gi`, `500m`, `1e9`, or a bare number.

use serde_json::Value;
use vmjobs_schemas::{Size, spec::kubevirt::Cpus};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 9] =
    [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// The quantity times ten to the power of `scale`, rounded up as Kubernetes rounds.
fn scaled(quantity: &Value, scale: i32) -> Option<u64> {
    let written = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let (number, suffix) = written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (factor, exponent) = match BINARY.iter().position(|unit| *unit == suffix) {
        Some(position) => (1 << (10 * (position + 1)), 0),
        None if suffix.is_empty() => (1, 0),
        None => match DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
            Some((_, exponent)) => (1, *exponent),
            None => (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        },
    };
    let exponent = exponent.checked_add(scale)?.checked_sub(fraction.len().try_into().ok()?)?;
    let (amount, power) = (digits.checked_mul(factor)?, 10u128.checked_pow(exponent.unsigned_abs())?);
    if exponent < 0 { amount.div_ceil(power) } else { amount.checked_mul(power)? }.try_into().ok()
}

pub fn read_size(quantity: &Value) -> Option<Size> {
    scaled(quantity, 0).map(Size::from_bytes)
}

pub fn write_size(size: &Size) -> Value {
    size.to_string().trim_end_matches('B').into()
}

pub fn read_cpus(quantity: &Value) -> Option<Cpus> {
    Some(Cpus { millis: scaled(quantity, 3)?.try_into().ok()? })
}

pub fn write_cpus(cpus: &Cpus) -> Value {
    cpus.to_string().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_quantity_reads_as_its_value() {
        let sizes = [
            (json!("2Gi"), Some(2 << 30)),
            (json!("1.5Gi"), Some(3 << 29)),
            (json!("2G"), Some(2_000_000_000)),
            (json!("129e6"), Some(129_000_000)),
            (json!("1E"), Some(1_000_000_000_000_000_000)),
            (json!("1500m"), Some(2)),
            (json!(1024), Some(1024)),
            (json!("2GB"), None),
            (json!("-1"), None),
            (json!("1e2147483647"), None),
            (json!("99999Ei"), None),
            (json!(null), None),
        ];
        for (quantity, bytes) in sizes {
            assert_eq!(read_size(&quantity).map(Size::bytes), bytes, "{quantity}");
        }
        assert_eq!(read_cpus(&json!("0.25")), read_cpus(&json!("250m")));
        assert_eq!(read_cpus(&json!(2)), Some(Cpus { millis: 2000 }));
    }

    #[test]
    fn a_size_is_written_with_the_suffix_that_kubernetes_takes() {
        assert_eq!(write_size(&Size::from_gib(2)), "2Gi");
        assert_eq!(write_size(&Size::from_bytes(1000)), "1000");
    }
}
