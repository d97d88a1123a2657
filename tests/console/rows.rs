//! `--rows`.

use super::desk::{Desk, Ran};

const JOB: &str = r#"
target: lab
vm: "{{VM}}"
action: update
spec:
  cpu: {cores: "{{ cores }}"}
  autostart: "{{auto start}}"
  description: "For {{customer}}, {{{{as typed}}"
"#;

async fn with_rows(desk: &Desk, command: &str, sheet: impl AsRef<[u8]>, job: &str) -> Ran {
    desk.feed(&format!("{command} - --rows {}", desk.site.file("vms.csv", sheet).display()), job).await
}

#[tokio::test]
async fn a_sheet_means_the_same_however_it_was_saved_and_a_cell_stays_data() {
    let desk = Desk::new(2).await;
    let clean = "vm,cores,auto start,customer\nweb-1,4,true,\"Müller, \"\"x\"\": {a: [b]} #{{vm}}\"\n102,2,false,null\n";
    with_rows(&desk, "submit --wait --batch order", clean, JOB).await.exits(0);
    let read = desk.run("read lab/web-1 --json").await.exits(0).json().remove(0);
    assert_eq!(read["data"]["state"]["description"], "For Müller, \"x\": {a: [b]} #{{vm}}, {{as typed}}");
    assert_eq!(desk.job("order:lab:102").await["status"], "succeeded");

    let saved = "Orders, March;;;;\r\n;;;;\r\nCustomer; VM ;Notes;CORES;Auto Start\r\n\"Müller, \"\"x\"\": {a: [b]} #{{vm}}\";web-1\u{a0};\"two\r\nlines\";4.0;TRUE\r\n;;;;\r\n\r\nnull;102;;2;FALSE";
    let wide: Vec<_> =
        format!("\u{feff}{}", saved.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for sheet in [
        format!("\u{feff}{saved}").into_bytes(),
        format!("sep=;\r{}", saved.replace("\r\n", "\r")).into_bytes(),
        wide,
    ] {
        with_rows(&desk, "diff", sheet, JOB).await.exits(0).notes("0 of 2 VMs differ");
    }
}

#[tokio::test]
async fn nothing_is_submitted_unless_every_row_is_good() {
    let desk = Desk::new(2).await;
    let start = "vm,cores,auto start,customer,notes\nweb-1,4,true,acme\n\n";
    for (last, cause) in [
        ("web-2,,true,acme", "vms.csv:4: the cell of `cores` is empty"),
        ("web-2,2", "vms.csv:4: the cell of `customer` is empty"),
        ("web-2,many,true,acme", "vms.csv:4: standard input:6: spec.cpu.cores"),
        ("web-2,2,true,Acme,Inc,x", "more cells than the header"),
        ("web-2,2,true,acme,\"note\nweb-3,2,true,acme", "vms.csv:4: a quote is never closed"),
        ("web-2,2,true,\"a\nruncmd: b\"", "a cell with a line break"),
        ("web-1,2,true,acme", "is also that of line 2"),
    ] {
        with_rows(&desk, "submit --batch b", format!("{start}{last}"), JOB)
            .await
            .exits(2)
            .notes(cause)
            .notes("nothing was submitted");
    }
    with_rows(&desk, "submit", "vm,cores,auto start\nweb-1,4,true", JOB)
        .await
        .exits(2)
        .notes("no header has the column `customer`");
    with_rows(&desk, "submit", b"vm\nM\xfcller", JOB).await.exits(2).notes("CSV UTF-8");
    with_rows(&desk, "submit", start, "target: lab\naction: start\nvm: {{vm}}")
        .await
        .exits(2)
        .notes("quotes");
    assert!(desk.run("jobs --json").await.exits(0).json().is_empty());
}
