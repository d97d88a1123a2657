//! A file means what was typed: no value is blank, text is not reinterpreted, and a number may be spelled loosely.

use serde_json::{Value, json};
use vmjobs_schemas::{Job, read_file, read_file_with};

const HEAD: &str = "key: größe-💾\ntarget: lab\nvm: 104\naction: update\n";
const BLANK: &str = "the value is blank; give one, leave it out, or write `null` if you mean that";

fn job(text: &str) -> Job {
    read_file(text.as_bytes()).unwrap_or_else(|errors| panic!("{text}: {errors:?}")).remove(0)
}

/// The job as it is sent.
fn sent(text: &str) -> Value {
    serde_json::from_str(&job(text).to_json()).unwrap()
}

fn errors(text: &str) -> Vec<String> {
    read_file(text.as_bytes()).expect_err(text).iter().map(ToString::to_string).collect()
}

#[test]
fn a_blank_value_is_refused_with_its_path_and_line() {
    for (rest, line, path) in [
        ("spec:\n  memory:\n", 6, "spec.memory"),
        ("spec:\n  memory:", 6, "spec.memory"),
        ("spec:\n  memory:  # null\n\n  power: running\n", 6, "spec.memory"),
        ("spec:\n  memory: &size\n", 6, "spec.memory"),
        ("spec:\n  memory: !!null\n", 6, "spec.memory"),
        ("spec:\n  disks:\n    scsi0:\n", 7, "spec.disks.scsi0"),
        ("spec:\n  labels:\n    team:\n    'null': x\n", 7, "spec.labels.team"),
        ("spec: {labels: {team}}\n", 5, "spec.labels.team"),
        ("spec: {labels: {'null'}}\n", 5, "spec.labels.null"),
        (
            "spec:\n  cloud_init:\n    user_data: |\n      \n  power: running\n",
            7,
            "spec.cloud_init.user_data",
        ),
        ("spec: {}\nexpect: {uid: }\n", 6, "expect.uid"),
        ("spec: {}\nexpect:\n", 6, "expect"),
        ("dry_run:\nspec: {}\n", 5, "dry_run"),
        ("spec: {}\nnot_before:\n", 6, "not_before"),
        ("spec: {}\nafter:\n  - a\n  -\n  - b\n", 8, "after.1"),
        ("after:\n-\nspec: {}\n", 6, "after.0"),
        ("spec: {}\nmetadata: {orders: [{id: }]}\n", 6, "metadata.orders.0.id"),
        ("spec:\n  <<: {memory: }\n", 6, "spec.memory"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = format!("{HEAD}{rest}").replace('\n', line_end);
            assert_eq!(errors(&text), [format!("line {line}: {path}: {BLANK}")], "{text:?}");
        }
    }
}

#[test]
fn a_blank_merge_is_refused() {
    for rest in
        ["spec: {}\n<<:\n", "spec:\n  <<:  # the defaults\n  memory: 1GiB", "spec: {}\nexpect: {<<: }"]
    {
        let found = errors(&format!("{HEAD}{rest}"));
        assert_eq!(found, ["line 6: <<: the value is blank; give a map to merge, or leave it out"]);
    }
    let merged = "metadata: &none {}\nspec:\n  <<: *none\n  labels:\n    <<:\n      a: <<\n";
    assert_eq!(sent(&format!("{HEAD}{merged}"))["spec"], json!({"labels": {"a": "<<"}}));
}

#[test]
fn a_json_template_with_a_blank_value_is_refused_too() {
    let text = r#"{"key": "k", "target": "lab", "vm": 1, "action": "delete", "expect": {"uid": }}"#;
    assert_eq!(errors(text), [format!("line 1: expect.uid: {BLANK}")]);
}

#[test]
fn a_blank_value_is_not_filled_in_or_dropped_when_a_job_is_completed() {
    let complete = |job: &mut serde_json::Map<String, Value>| drop(job.insert("vm".into(), "web-1".into()));
    let found = read_file_with(b"key: k\ntarget: lab\nvm:\naction: start\n", complete).unwrap_err();
    assert_eq!(found[0].to_string(), format!("line 3: vm: {BLANK}"));
}

#[test]
fn a_written_null_or_empty_text_keeps_its_meaning() {
    for null in ["null", "~", "Null", "NULL", "~ # the default", "\n    null", "!!null null"] {
        assert_eq!(sent(&format!("{HEAD}spec:\n  memory: {null}\n"))["spec"], json!({"memory": null}));
    }
    let labels = "{a: &gone ~, b: *gone, 'team:web': null, c: '', d: \" \", e: 'null'}";
    assert_eq!(
        sent(&format!("{HEAD}spec: {{labels: {labels}}}"))["spec"]["labels"],
        json!({"a": null, "b": null, "team:web": null, "c": "", "d": " ", "e": "null"})
    );
}

#[test]
fn text_stays_as_typed_in_every_kind_of_text_field() {
    let spellings = "12_345 0x1F 0o17 0b11 1e3 1E+3 007 0104 +1 -0 1.10 1. .5 4.0 True FALSE no .inf -.INF .NaN \
                     12e4567 1:30 2030-01-12 123456789012345678901234 0xFFFFFFFFFFFFFFFFFF -9_999_999_999_999_999_999 \
                     1234567890123456789012345678901234567890123";
    for typed in spellings.split(' ') {
        let text = "key: @\ntarget: lab\nvm: @ # its id\naction: clone\nbatch: {id: @}\n\
                    params: {from: @, exclude_nodes: [@]}\nexpect: {uid: @, labels: {a: @}}\n\
                    spec:\n  description: größe 💾\n  cloud_init:\n    password: &same @\n  labels:\n    @: *same\n  \
                    disks: {scsi0: {<<: {storage: @}}}\n";
        let quoted = job(&text.replace('@', &format!("'{typed}'")));
        let bare = job(&text.replace('@', typed));
        assert_eq!(bare.to_json(), quoted.to_json());
        assert_eq!(bare.vm_spec().cloud_init.value().unwrap().password.value().unwrap().expose(), typed);
    }
}

#[test]
fn text_stays_as_typed_in_every_form_of_file() {
    let json = r#"{"key": "größe \ud83d\udcbe", "target": "lab", "pool": "a/b", "action": "update", "spec": {"labels": {"v": 1.10}}}"#;
    let yaml = format!("{HEAD}spec: {{labels: {{v: 1.10}}}}\n");
    for text in [
        json.to_owned(),
        format!("# exported\n[\n\t{json}\n]"),
        format!("- {json}"),
        format!("\u{feff}\u{feff}{yaml}"),
        format!("---\n---\nnull\n---\n{yaml}"),
    ] {
        assert_eq!(sent(&text)["spec"]["labels"], json!({"v": "1.10"}), "{text}");
    }
}

#[test]
fn whoever_completes_a_job_sees_its_text_as_typed() {
    let mut batch = Value::Null;
    let text = format!("{HEAD}spec: {{}}\nbatch: {{id: 1.10}}");
    read_file_with(text.as_bytes(), |job| batch = job["batch"].clone()).unwrap();
    assert_eq!(batch, json!({"id": "1.10"}));
}

#[test]
fn numbers_booleans_and_free_form_values_keep_their_types_and_their_digest() {
    let yaml = "dry_run: True\nspec: {cpu: {cores: 0x10}, labels: {tier: 1, paid: true}}\n\
                metadata: {order: 12_345, price: 1.10, paid: True, zip: 01234, commit: 12e4567, note: ~}";
    let wire = json!({
        "key": "größe-💾", "target": "lab", "vm": "104", "action": "update", "dry_run": true,
        "spec": {"cpu": {"cores": 16}, "labels": {"tier": "1", "paid": "true"}},
        "metadata": {"order": 12345, "price": 1.1, "paid": true, "zip": "01234", "commit": "12e4567", "note": null},
    });
    assert_eq!(sent(&format!("{HEAD}{yaml}")), wire);
    assert_eq!(job(&format!("{HEAD}{yaml}")).digest(), Job::from_value(wire).unwrap().digest());
}

#[test]
fn a_whole_number_may_be_quoted_or_end_in_point_zero() {
    let on_vm = |number: &str| {
        format!(
            r#"{{"key": "k", "target": "lab", "vm": 1, "action": "update", "batch": {{"id": "b", "max_parallel": {number}}},
            "spec": {{"cpu": {{"cores": {number}}}, "nics": {{"net0": {{"vlan": {number}}}}}, "proxmox": {{"cpu": {{"limit": {number}}}}}}}}}"#
        )
    };
    let plain = job(&on_vm("4"));
    for number in [r#""4""#, "4.0", r#""4.0""#] {
        let text = on_vm(number);
        assert_eq!(job(&text), plain);
        assert_eq!(job(&format!("---\n{text}")), plain);
        assert_eq!(Job::from_json(text.as_bytes()).unwrap().digest(), plain.digest());
        assert_eq!(
            vmjobs_schemas::from_value(&serde_json::from_str(number).unwrap()),
            Ok(vmjobs_schemas::spec::pool::Share::Count(4))
        );
    }
    for number in ["4.5", "'4.5'", "'-4'", "''", "010", "'4 cores'", "4294967296.0", "1e300", ".inf", "true"]
    {
        let found = errors(&format!("{HEAD}spec: {{cpu: {{cores: {number}}}}}")).remove(0);
        assert!(found.starts_with("line 5: spec.cpu.cores: expected a whole number"), "{number}: {found}");
    }
    // This is 2^53 + 1, which a decimal rounds to the id of something else.
    assert!(vmjobs_schemas::from_value::<u64>(&json!("9007199254740993.0")).is_err());
    assert_eq!(vmjobs_schemas::from_value(&json!("9007199254740993")), Ok(9_007_199_254_740_993_u64));
}

#[test]
fn lines_that_end_in_cr_are_read_and_counted() {
    let good = r#"{"key": "k", "target": "lab", "vm": 1, "action": "read"}"#;
    assert_eq!(read_file(format!("# two\r{good}\r{good}\r").as_bytes()).unwrap().len(), 2);
    assert!(errors(&format!("{good}\r\r{{\"key\": \"c\"}}\r"))[0].starts_with("line 3: target: "));
    assert_eq!(errors(&format!("{good}\r{{\r1}}")), ["line 3: key must be a string"]);
    assert_eq!(vmjobs_schemas::decode_lines(b"a\rb\r\nc\n").unwrap(), "a\nb\nc\n");
}
