//! The folder of one server, and the calls to `deploy/servers` that act on it.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::Once,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

#[derive(Debug)]
pub(super) struct Sandbox {
    dir: PathBuf,
    /// Removes the folder and its servers when its standard input closes, as it does however we end.
    guard: Child,
}

impl Sandbox {
    pub(super) fn new() -> Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| {
            printed(script().args(["install", "rabbitmq", "redis"]).stderr(Stdio::inherit()).output());
        });

        let dir = tempfile::Builder::new().prefix("vmjobs-servers.").tempdir().expect("a folder").keep();
        let mut guard = script()
            .arg("guard")
            .arg(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // So that it survives a signal sent to the whole test run.
            .process_group(0)
            .spawn()
            .expect("deploy/servers runs");
        let mut guarded = String::new();
        BufReader::new(guard.stdout.take().expect("piped")).read_line(&mut guarded).expect("a line");
        assert!(!guarded.is_empty(), "deploy/servers will not guard {}", dir.display());
        Self { dir, guard }
    }

    /// A folder with more lines for the server's configuration, and certificates if it is to serve TLS.
    pub(super) fn configured(lines: &[String], tls: bool) -> Self {
        let sandbox = Self::new();
        sandbox.write("extra.conf", lines.iter().map(|line| format!("{line}\n")).collect());
        if tls {
            sandbox.issue_certificates();
        }
        sandbox
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn ca_file(&self) -> PathBuf {
        let path = self.dir.join("ca.pem");
        assert!(path.exists(), "this server was started without `tls`");
        path
    }

    /// Runs `deploy/servers ACTION DIR ARGUMENTS…` and returns what it printed.
    pub(super) async fn run(&self, action: &str, arguments: &[&str]) -> String {
        let mut command = tokio::process::Command::from(script());
        printed(command.arg(action).arg(&self.dir).args(arguments).output().await)
    }

    pub(super) fn run_blocking(&self, action: &str) -> String {
        printed(script().arg(action).arg(&self.dir).output())
    }

    /// Starts the server unless it is running, and returns its port. It serves TLS on the next.
    pub(super) async fn start(&self, program: &str, arguments: &[&str]) -> u16 {
        self.run(program, arguments).await.trim().parse().expect("a port")
    }

    pub(super) fn is_started(&self) -> bool {
        self.dir.join("server.pid").exists()
    }

    pub(super) fn pid(&self) -> u32 {
        let noted = fs::read_to_string(self.dir.join("server.pid")).expect("the server is running");
        noted.split(' ').next().and_then(|pid| pid.parse().ok()).expect("the file begins with an id")
    }

    pub(super) async fn signal(&self, signal: &str) {
        self.run("signal", &[signal]).await;
    }

    /// Makes a new CA, and from it a certificate for the server and one for its clients.
    pub(super) fn issue_certificates(&self) {
        let issue = || {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(DnType::CommonName, "vmjobs test CA");
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
            for holder in ["", "client-"] {
                let (key, names) = (KeyPair::generate()?, ["localhost".to_owned(), "127.0.0.1".to_owned()]);
                let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
                self.write(&format!("{holder}cert.pem"), certificate.pem());
                self.write(&format!("{holder}key.pem"), key.serialize_pem());
            }
            self.write("ca.pem", authority.pem());
            Ok::<_, rcgen::Error>(())
        };
        issue().expect("certificates");
    }

    pub(super) fn client_certificate(&self) -> [String; 2] {
        ["client-cert.pem", "client-key.pem"].map(|name| self.dir.join(name).display().to_string())
    }

    fn write(&self, name: &str, content: String) {
        fs::write(self.dir.join(name), content).expect("the server's folder is writable");
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the guard's standard input first.
        let _ = self.guard.wait();
    }
}

pub(super) fn script() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/servers"))
}

fn printed(output: io::Result<Output>) -> String {
    let output = output.expect("deploy/servers runs");
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "deploy/servers: {stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}
