//! A spec as it is typed on a command line: `memory=8GiB cpu.cores=4`.

use serde_json::{Value, json};

use super::{as_typed::restore_yaml, outline::Outline, text_fields::is_text_field, yaml};
use crate::{Problem, limits, spec::paths::names_along};

/// The spec that these `FIELD=VALUE` words make. A text field takes its value as it stands, and any other reads it as
/// YAML. Either is reset by `null`.
pub fn read_assignments(words: &[String]) -> Result<Value, Problem> {
    let (mut spec, mut assigned) = (json!({}), Vec::<Vec<&str>>::new());
    for (place, word) in words.iter().enumerate() {
        // The word may be a password that lost its name.
        let malformed = || Problem::new(format_args!("change {} is not FIELD=VALUE", place + 1));
        let (field, typed) = word.split_once('=').ok_or_else(malformed)?;
        // Reading the job names the nearest spelling of an unknown field.
        let names = names_along(field).unwrap_or_else(|| field.splitn(limits::DEPTH, '.').collect());
        let path: Vec<_> = std::iter::once("spec").chain(names.iter().copied()).map(String::from).collect();
        let refuse = |message: String| Problem { path: path.clone(), message };
        if assigned.iter().any(|earlier| earlier.starts_with(&names) || names.starts_with(earlier)) {
            return Err(refuse("it is set twice".into()));
        }
        *names.iter().fold(&mut spec, |group, name| &mut group[*name]) =
            read(&path, typed).map_err(refuse)?;
        assigned.push(names);
    }
    Ok(spec)
}

fn read(path: &[String], typed: &str) -> Result<Value, String> {
    match typed.trim() {
        // More likely a shell variable that is not set than a wish.
        "" => Err("the value is blank; give one, or write `null` to reset it".into()),
        "null" => Ok(Value::Null),
        _ if is_text_field(path) => Ok(typed.into()),
        _ => read_yaml(path, typed).map_err(|problem| problem.message),
    }
}

fn read_yaml(path: &[String], typed: &str) -> Result<Value, Problem> {
    let documents = yaml::documents(typed).map_err(|error| error.problem)?;
    let [value] = <[Value; 1]>::try_from(documents).map_err(|_| Problem::new("expected one value"))?;
    let mut job = path.iter().rev().fold(value, |inner, name| json!({name: inner}));
    let (outline, document) = (Outline::of(typed), ["0".to_owned()]);
    restore_yaml(&mut job, &|inner| typed.get(outline.bytes(document.iter().chain(&inner[path.len()..]))?))?;
    Ok(path.iter().fold(job, |mut outer, name| outer[name].take()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec<const N: usize>(words: [&str; N]) -> Result<Value, String> {
        read_assignments(&words.map(String::from)).map_err(|problem| problem.to_string())
    }

    #[test]
    fn text_stays_as_typed_and_the_rest_is_yaml() {
        let words = [
            "cpu.cores=4",
            "cpu.model=null",
            "autostart=true",
            "description=a: [b] #c=d",
            "labels.example.com/build=1.10",
            "cloud_init={password: 12_345, nameservers: [192.0.2.1]}",
        ];
        let expected = json!({
            "cpu": {"cores": 4, "model": null}, "autostart": true, "description": "a: [b] #c=d",
            "labels": {"example.com/build": "1.10"},
            "cloud_init": {"password": "12_345", "nameservers": ["192.0.2.1"]},
        });
        assert_eq!(spec(words), Ok(expected));
    }

    #[test]
    fn nothing_is_reset_by_accident_and_no_value_is_quoted() {
        for (words, refusal) in [
            (["memory=8GiB", "description="], "spec.description: the value is blank"),
            (["memory=8GiB", "cpu={cores: }"], "spec.cpu: the value is blank"),
            (["memory=8GiB", "autostart=#true"], "spec.autostart: "),
            (["cpu=null", "cpu.cores=2"], "spec.cpu.cores: it is set twice"),
            (["cpu.cores=2", "cpu=4"], "spec.cpu: it is set twice"),
            (["cloud_init.password=a", "hunter2"], "change 2 is not FIELD=VALUE"),
        ] {
            let problem = spec(words).unwrap_err();
            assert!(problem.starts_with(refusal), "{problem}");
        }
    }
}
