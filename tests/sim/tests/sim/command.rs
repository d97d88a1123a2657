//! The `vmjobs-sim` command, as a user runs it.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vmjobs-sim"));
    command.args(arguments).kill_on_drop(true);
    command
}

#[tokio::test]
async fn the_printed_target_table_reaches_the_cluster() {
    let mut child =
        command(&["proxmox", "--vms", "5", "--task-time", "10ms"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut setting = async |name: &str| loop {
        if let Some(value) = lines.next_line().await.unwrap().unwrap().strip_prefix(name) {
            break value.trim_matches([' ', '=', '"']).to_owned();
        }
    };
    let (url, token) = (setting("url").await, setting("token").await);
    let request = crate::client().build().unwrap().get(format!("{url}/api2/json/cluster/resources"));
    let listing = request.header("authorization", format!("PVEAPIToken={token}")).send().await.unwrap();
    let listing = listing.text().await.unwrap();
    assert!(listing.contains("web-5") && listing.contains("tpl-debian"), "{listing}");
}

#[tokio::test]
async fn a_bad_option_is_named_and_exits_with_2() {
    for (flag, value, complaint) in
        [("--latency", "soon", "--latency"), ("--api-schema", "absent.json", "absent.json")]
    {
        let output = command(&["proxmox", flag, value]).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}
