//! Job files as people really save them.

use vmjobs_schemas::{Job, read_file};

const YAML: &str =
    "key: a\ntarget: lab\nvm: 104\naction: update\nspec:\n  description: |\n    größe 💾\n    two\n";
const JSON: &str = r#"{"key": "a", "target": "lab", "vm": "104", "action": "update", "spec": {"description": "gr\u00f6\u00dfe \ud83d\udcbe\ntwo\n"}}"#;

fn read(text: impl AsRef<[u8]>) -> Vec<Job> {
    read_file(text.as_ref()).unwrap_or_else(|errors| panic!("{errors:?}"))
}

fn errors(text: impl AsRef<[u8]>) -> Vec<String> {
    read_file(text.as_ref()).unwrap_err().iter().map(ToString::to_string).collect()
}

#[test]
fn every_spelling_of_a_file_gives_the_same_job() {
    let job = read(YAML);
    let utf16: Vec<u8> = format!("\u{feff}{YAML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), job);
    for text in [
        format!("\u{feff}{YAML}"),
        YAML.replace('\n', "\r\n"),
        format!("# a comment\n{YAML}").replace('\n', "\r"),
        format!("# a comment\n---\n---\n{YAML}---\n# nothing here\n"),
        JSON.into(),
        format!("\u{feff}[\r\n\t{JSON}\r\n]\r\n"),
        format!("# exported\n\n{JSON}\n\n"),
    ] {
        assert_eq!(read(&text), job, "{text}");
    }
}

#[test]
fn a_file_holds_many_jobs_in_any_of_its_forms() {
    let line = |key: &str| format!(r#"{{"key": "{key}", "target": "lab", "vm": 1, "action": "read"}}"#);
    let (a, b) = (line("a"), line("b"));
    for text in
        [format!("{a}\n{b}"), format!("[{a}, {b}]"), format!("{a}\n---\n{b}"), format!("- {a}\n- {b}")]
    {
        assert_eq!(read(&text).iter().map(|job| job.key.as_str()).collect::<Vec<_>>(), ["a", "b"], "{text}");
    }
    let many =
        |separator: &str| (0..3000).map(|key| line(&key.to_string())).collect::<Vec<_>>().join(separator);
    assert_eq!((read(many("\n")).len(), read(many("\n---\n")).len()), (3000, 3000));
}

#[test]
fn yaml_that_starts_like_json_is_read() {
    let job = read(YAML);
    for text in [
        JSON.replace(r#""lab""#, "lab"),
        JSON.replace(r#""key""#, "key"),
        JSON.replace("}}", "},}"),
        format!("[{JSON},]"),
        format!("[\n  # the first\n  {JSON}\n]"),
        format!("{JSON} # the first\n---\n"),
        format!("{JSON}\n...\n"),
    ] {
        assert_eq!(read(&text), job, "{text}");
    }
}

#[test]
fn the_first_value_decides_how_the_whole_file_is_read() {
    assert_eq!(errors(format!("{JSON}\n{{key: b}}")), ["line 2: key must be a string"]);
    assert_eq!(errors(format!("{JSON}\n\n{YAML}")), ["line 3: expected a job in JSON, like the first"]);
    let found = errors("{key: a,\n vm: !x 1}");
    assert_eq!(found[0], "line 1: this is not JSON (key must be a string), so the file is read as YAML");
    assert!(found[1].starts_with("line 2: `!` starts a YAML tag"), "{found:?}");
}

#[test]
fn text_that_looks_like_something_else_stays_as_typed() {
    let job = read(
        "{key: 007, target: lab, vm: no, action: update, spec: {labels: {on: yes, tier: 1, paid: true}}}",
    )
    .remove(0);
    assert_eq!((job.key.as_str(), job.subject()), ("007", "no"));
    assert_eq!(
        job.spec.unwrap().to_value()["labels"],
        serde_json::json!({"on": "yes", "tier": "1", "paid": "true"})
    );
}

#[test]
fn each_problem_comes_with_its_line() {
    let typo = "line 15: spec.memroy: unknown field; did you mean `memory`?";
    assert_eq!(
        errors(format!("{YAML}---\nkey: b\ntarget: lab\nvm: 1\naction: update\nspec:\n  memroy: 1GiB\n")),
        [typo]
    );
    let lines = format!("{JSON}\n\n{}\n{{\"key\": \"c\"}}\n", JSON.replace("update", "upgrade"));
    assert!(
        matches!(&errors(lines)[..], [a, b] if a.starts_with("line 3: action: ") && b.starts_with("line 4: target: "))
    );
    let another = YAML.replace("104", "105");
    assert_eq!(
        errors(format!("{YAML}---\n{another}")),
        ["line 10: key: an earlier, different job in this file has the same key"]
    );

    for (text, line, cause) in [
        (format!("{YAML}vm: 105\n"), 9, "vm"),
        (format!("{JSON}\n{{\"vm\": 1, \"vm\": 2}}"), 2, "duplicate field `vm`"),
        (format!("{JSON}\n{{\"vm\": "), 2, "EOF"),
        (format!("{{\"vm\": NaN}}\n{JSON}"), 1, "expected value"),
        ("spec:\n\tcpu: 1\n".into(), 2, "tab"),
    ] {
        let found = errors(&text).remove(0);
        assert!(found.starts_with(&format!("line {line}: ")) && found.contains(cause), "{text}: {found}");
    }
}

#[test]
fn a_comment_with_slashes_is_named_and_never_read_as_data() {
    let with = |metadata: &str| JSON.replace(r#""spec""#, &format!("\"metadata\": {{{metadata}}}, \"spec\""));
    for (text, line) in [
        (format!("// exported\n{JSON}"), 1),
        (format!("{JSON}\r\n/* the rest */\r\n{JSON}"), 2),
        (format!("{JSON} // the first"), 1),
        (with("\n  // the order\n  \"order\": 1"), 2),
        (with("\n  \"größe\": 1 // the order\n"), 2),
    ] {
        let found = errors(&text).remove(0);
        assert!(
            found.starts_with(&format!("line {line}: `//` and `/*` start no comment")),
            "{text}: {found}"
        );
    }
    assert_eq!(read(with(r#""share": "//nas/isos""#))[0].metadata["share"], "//nas/isos");
    assert_eq!(read(with("\n  # the order\n  \"order\": 1"))[0].metadata["order"], 1);
}

#[test]
fn a_no_break_space_is_pointed_out_where_it_spoils_a_file() {
    for (text, line) in [
        (YAML.replace("key: ", "key:\u{a0}"), 1),
        ("key: a\ntarget: lab\nvm: 1\naction: update\nspec:\n\u{a0}\u{a0}memory: 8GiB\n".into(), 6),
    ] {
        let found = errors(&text).pop().unwrap();
        assert!(
            found.starts_with(&format!("line {line}: this line has a no-break space")),
            "{text}: {found}"
        );
    }
    assert_eq!(read(YAML.replace("two", "two:\u{a0}three")).len(), 1);
}

#[test]
fn a_mistyped_password_is_neither_dropped_nor_shown() {
    for (cloud_init, expected) in [
        ("\n    password: !hunter2", "`!` starts a YAML tag; put text that starts with it in quotes"),
        (" {password:hunter2}", "spec.cloud_init.password: put a space after the colon"),
    ] {
        let found = errors(format!("{YAML}  cloud_init:{cloud_init}\n")).remove(0);
        assert!(found.ends_with(expected) && !found.contains("hunter2"), "{found}");
    }
}

#[test]
fn a_colon_with_no_space_is_not_taken_for_a_label_that_must_be_absent() {
    let found = errors(format!("{YAML}expect: {{labels: {{team:web}}}}\n")).remove(0);
    assert!(found.ends_with("expect.labels.team: put a space after the colon"), "{found}");
    let meant = r#"{"key": "k", "target": "lab", "vm": "a", "action": "start", "expect": {"labels": {"team:web": null}}}"#;
    assert!(vmjobs_schemas::read_file(meant.as_bytes()).unwrap()[0].expect.labels.contains_key("team:web"));
}

#[test]
fn a_file_that_holds_no_job_says_so() {
    for text in ["", "\n", "# only this", "# only this\n---\n", "[]"] {
        assert_eq!(errors(text), ["the file holds no job"], "{text}");
    }
    assert_eq!(errors(b"vm: gr\xf6\xdfe"), ["the file is not UTF-8 text; save it as UTF-8"]);
}

#[test]
fn aliases_that_multiply_are_refused() {
    let level = |n: u32| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    assert!(errors(bomb)[0].contains("too large or too complex"), "the refusal names the cause");
}

#[test]
fn all_the_documents_of_a_file_share_one_budget_for_aliases() {
    // Each is well within the budget, and twenty are not.
    let lists = vec!["[]"; 100].join(",");
    let document = format!("---\na: &a [{lists}]\nb: [{}]\n", vec!["*a"; 300].join(","));
    assert!(!errors(&document)[0].contains("too large or too complex"));
    let refused = errors(document.repeat(20));
    assert!(refused.len() == 1 && refused[0].contains("too large or too complex"), "{refused:?}");
}

#[test]
fn a_job_of_exactly_the_limit_is_valid_though_it_grows_on_its_way() {
    let job = |padding: usize| {
        let text = "x".repeat(padding);
        format!(
            r#"{{"key":"a","target":"lab","vm":104,"action":"update","spec":{{"description":"{text}"}}}}"#
        )
    };
    let largest = read(job((1 << 20) - job(0).len())).remove(0);
    assert!(largest.to_json().len() > 1 << 20, "the id gains quotes");
    assert_eq!(Job::from_json(largest.to_json().as_bytes()), Ok(largest));
    assert!(errors(job(1100 << 10))[0].contains("larger than 1 MiB"));
}

#[test]
fn a_job_holds_at_most_ten_thousand_values_and_text_counts_as_one() {
    // The job, its four fields, `expect` and `labels` are seven.
    let job = |values: usize| {
        let labels: Vec<_> = (7..values).map(|number| format!(r#""l{number}": "[{{,\",\\""#)).collect();
        let labels = labels.join(",");
        format!(
            r#"{{"key":"a","target":"lab","vm":"b","action":"read","expect":{{ "labels": {{{labels}}}}}}}"#
        )
    };
    Job::from_json(job(10_000).as_bytes()).unwrap();
    assert!(Job::from_json(job(10_001).as_bytes()).unwrap_err().message.contains("more than 10,000 values"));
    assert!(errors(job(10_001))[0].contains("more than 10,000 values"));
}
