//! Submits a job to RabbitMQ and waits for its result. Needs the crates vmjobs, anyhow, serde_json and tokio.

use std::{env, time::Duration};

use vmjobs::{Client, Job, Status};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::var("AMQP_URL").unwrap_or("amqp://guest:guest@127.0.0.1:5672/%2f".into());
    resize(&url, &env::var("VMJOBS_NAMESPACE").unwrap_or("vmjobs".into())).await
}

pub async fn resize(url: &str, namespace: &str) -> anyhow::Result<()> {
    let client =
        Client::builder([url]).namespace(namespace.parse()?).connect(Duration::from_secs(30)).await?;
    let job = Job::from_value(serde_json::json!({
        "key": "order-1237-resize", "target": "lab", "vm": "web-1",
        "action": "update", "spec": {"memory": "12GiB"},
    }))?;
    let result = client.submit_and_wait(&job).await?;
    client.close().await;
    anyhow::ensure!(result.status == Status::Succeeded, "{}: {:?}", result.status, result.outcome.error);
    println!("resized; reboot required: {}", result.outcome.reboot_required);
    Ok(())
}
