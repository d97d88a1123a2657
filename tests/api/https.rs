//! A worker that serves HTTPS.

use vmjobs_tests::site::{Site, program};

use super::rig::{Lab, output_of};

/// A certificate for loopback, and its key.
fn issue() -> (String, String) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    (issued.cert.pem(), issued.signing_key.serialize_pem())
}

fn install(site: &mut Site, certificate: &str, key: &str) {
    let (certificate, key) = (site.file("cert.pem", certificate), site.file("key.pem", key));
    site.set("tls_cert_file", certificate.to_str().unwrap()).set("tls_key_file", key.to_str().unwrap());
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_both_of_its_files_are_there() {
    let (mut lab, old, new) = (Lab::new("").await, issue(), issue());
    install(&mut lab.site, &old.0, &old.1);
    let worker = lab.site.launch().await;
    let url = worker.url.replace("http:", "https:");
    vmjobs_plumbing::tls::install_crypto();
    let status = async |trusted: &str, origin: &str| {
        let trusted = [reqwest::Certificate::from_pem(trusted.as_bytes()).unwrap()];
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap();
        let sent = client.get(format!("{url}/v1/me")).header("origin", origin).send().await;
        sent.ok().map(|answer| answer.status().as_u16())
    };
    assert_eq!((status(&old.0, &url).await, status(&new.0, &url).await), (Some(200), None));
    assert_eq!(status(&old.0, &worker.url).await, Some(403));
    let plain = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    assert!(plain.get(format!("{}/v1/me", worker.url)).send().await.is_err());

    install(&mut lab.site, &new.0, &old.1);
    assert_eq!(status(&old.0, &url).await, Some(200));
    worker.logged("the key belongs to another certificate").await;

    install(&mut lab.site, &new.0, &new.1);
    assert_eq!((status(&old.0, &url).await, status(&new.0, &url).await), (None, Some(200)));
    let mut command = program("vmjobs");
    command.env("VMJOBS_URL", &url).env("VMJOBS_CA_FILE", lab.site.folder().join("cert.pem")).arg("targets");
    output_of(&mut command).await;
}

#[tokio::test]
async fn half_a_certificate_is_refused_at_the_start() {
    let mut site = Site::new("");
    let refusal = |site: &Site| {
        vmjobs_worker::config::Config::parse(&site.config.to_string(), |_| None).unwrap_err().to_string()
    };
    install(&mut site, &issue().0, &issue().1);
    assert_eq!(refusal(&site), "tls_cert_file: the key belongs to another certificate");
    site.config.remove("tls_key_file");
    assert_eq!(refusal(&site), "give both `tls_cert_file` and `tls_key_file`");
}
