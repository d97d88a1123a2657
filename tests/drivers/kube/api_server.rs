//! One real kube-apiserver and etcd for the whole test run. Each test has a namespace of its own.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, net::TcpListener};

use reqwest::Method;
use serde_json::{Value, json};
use vmjobs_sim::kube::{ApiServer, Call, Kind, Reply};
use vmjobs_sim::{kubevirt, rancher};
use vmjobs_tests::needs;
use vmjobs_tests::wait::until_true;

/// The server needs seconds of CPU time to start, which on a crowded machine is minutes.
const START_TIME: Duration = Duration::from_secs(600);
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct Real {
    pub url: String,
    pub ca_file: PathBuf,
    pub admin_token: String,
    /// Stops the servers when its standard input closes.
    _guard: Child,
}

/// The server, unless `install` has not been run.
pub fn real() -> Option<&'static Real> {
    // On a thread of its own, since it outlives the runtime of the test that asks first.
    static REAL: LazyLock<Option<Real>> = LazyLock::new(|| {
        programs().map(|bin| std::thread::spawn(|| start(bin)).join().expect("the server starts"))
    });
    needs::optional("kube", REAL.as_ref())
}

/// The server, if it has the vendors' own schemas too.
pub fn real_with_schemas() -> Option<&'static Real> {
    needs::spec("kubevirt").and(real())
}

fn programs() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let bin = cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("vmjobs/kube/bin");
    ["etcd", "kube-apiserver"].iter().all(|program| bin.join(program).is_file()).then_some(bin)
}

#[tokio::main(flavor = "current_thread")]
async fn start(bin: PathBuf) -> Real {
    let dir = tempfile::Builder::new().prefix("vmjobs-kube.").tempdir().unwrap().keep();
    let admin_token = uuid::Uuid::new_v4().to_string();
    fs::write(dir.join("tokens.csv"), format!("{admin_token},admin,1,system:masters\n")).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    fs::write(dir.join("sa.key"), key.serialize_pem()).unwrap();
    fs::write(dir.join("sa.pub"), key.public_key_pem()).unwrap();
    let ports = free_ports();
    let guard = Command::new(needs::repository().join("tests/drivers/kube/serve"))
        .args([&bin, &dir])
        .args(ports.map(|port| port.to_string()))
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // So that it survives a signal sent to the whole test run, and tidies up.
        .process_group(0)
        .spawn()
        .unwrap();
    let url = format!("https://127.0.0.1:{}", ports[2]);
    let real = Real { url, ca_file: dir.join("certs/apiserver.crt"), admin_token, _guard: guard };

    let started = Instant::now();
    while !real.is_ready().await {
        let log = fs::read_to_string(dir.join("apiserver.log")).unwrap_or_default();
        assert!(started.elapsed() < START_TIME && !log.contains("\"command failed\""), "{log}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    real.install().await;
    real
}

/// Ports below the range that the kernel hands out, where no other test's socket can take them meanwhile.
fn free_ports() -> [u16; 3] {
    let mut free =
        std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..20_000)))).flatten();
    [(); 3].map(|()| free.next().unwrap()).map(|listener| listener.local_addr().unwrap().port())
}

impl Real {
    async fn is_ready(&self) -> bool {
        let Ok(client) = ApiServer::new(&self.url, &self.ca_file, &self.admin_token) else { return false };
        let call = Call::new(Method::GET, "/readyz".into(), Value::Null);
        client.call(&call).await.is_ok_and(|reply| reply.is_ok())
    }

    /// A call as the administrator. A body that is a string is YAML.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Reply {
        let mut call = Call::new(method, path.to_owned(), body);
        if call.body.is_string() {
            call.content_type = "application/yaml".to_owned();
        }
        ApiServer::new(&self.url, &self.ca_file, &self.admin_token).unwrap().call(&call).await.unwrap()
    }

    pub async fn create(&self, path: &str, body: Value) -> Value {
        let reply = self.call(Method::POST, path, body).await;
        assert!(reply.is_ok(), "{path}: {}", reply.body);
        reply.body
    }

    async fn install(&self) {
        use kubevirt::{CLONE, DATA_VOLUME, MIGRATION, RESTORE, SNAPSHOT, SNAPSHOT_CONTENT, VM, VMI};
        let release = rancher::Release::default();
        let kinds = [
            ("kubevirt", vec![VM, VMI, MIGRATION, SNAPSHOT, SNAPSHOT_CONTENT, RESTORE, CLONE, DATA_VOLUME]),
            (
                "rancher",
                vec![rancher::CLUSTER, release.deployment(), release.machine(), rancher::VSPHERE_CONFIG],
            ),
        ];
        let specs = needs::specs();
        for (vendor, kinds) in &kinds {
            for kind in kinds {
                let file = specs.join(format!("{vendor}/{}.{}.yaml", kind.plural, kind.group));
                let definition =
                    fs::read_to_string(file).map_or_else(|_| without_schema(*kind), Value::String);
                self.create(DEFINITIONS, definition).await;
            }
        }
        for (name, grows) in [("standard", true), ("fast", true), ("fixed", false)] {
            let class = json!({"metadata": {"name": name}, "provisioner": "example.com/disks", "allowVolumeExpansion": grows});
            self.create("/apis/storage.k8s.io/v1/storageclasses", class).await;
        }
        for kind in kinds.into_iter().flat_map(|(_, kinds)| kinds) {
            let is_served = async || self.call(Method::GET, &kind.path("default"), Value::Null).await.is_ok();
            until_true(kind.plural, is_served).await;
        }
    }

    pub async fn namespace(&self) -> String {
        let namespace = vmjobs_tests::servers::random_namespace();
        self.create("/api/v1/namespaces", json!({"metadata": {"name": namespace}})).await;
        namespace
    }

    /// Applies manifests of the kinds that `deploy/rbac` has, and waits until their binding counts.
    pub async fn apply_rbac(&self, namespace: &str, manifests: &str, account_namespace: &str) {
        let mut role = Value::Null;
        for document in manifests.split("\n---\n") {
            let kind = document.lines().find_map(|line| line.strip_prefix("kind: ")).unwrap();
            let root = if kind == "ServiceAccount" { "api/v1" } else { "apis/rbac.authorization.k8s.io/v1" };
            let path = format!("/{root}/namespaces/{namespace}/{}s", kind.to_lowercase());
            let created = self.create(&path, document.into()).await;
            if kind == "Role" {
                role = created;
            }
        }
        let rule = &role["rules"][0];
        let attributes = json!({
            "namespace": namespace, "group": rule["apiGroups"][0], "resource": rule["resources"][0],
            "verb": rule["verbs"][0], "name": rule["resourceNames"][0],
        });
        let user = format!("system:serviceaccount:{account_namespace}:vmjobs");
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        let ask =
            async || self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await;
        until_true("the binding to count", async || ask().await["status"]["allowed"] == true).await;
    }

    /// A token of the namespace's `vmjobs` account.
    pub async fn token(&self, namespace: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/vmjobs/token");
        self.create(&path, json!({"spec": {}})).await["status"]["token"].as_str().unwrap().to_owned()
    }
}

pub fn shipped_rbac(name: &str) -> String {
    fs::read_to_string(needs::repository().join(format!("deploy/rbac/{name}.yaml"))).unwrap()
}

/// A definition that takes any fields: Rancher makes those of machine configs at run time, and the
/// vendors' own may not be at hand.
fn without_schema(kind: Kind) -> Value {
    let version = json!({
        "name": kind.version, "served": true, "storage": true,
        "subresources": if kind.has_status { json!({"status": {}}) } else { json!({}) },
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    json!({
        "metadata": {
            "name": format!("{}.{}", kind.plural, kind.group),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": kind.group, "scope": "Namespaced", "versions": [version],
            "names": {"plural": kind.plural, "kind": kind.name},
        },
    })
}
