//! A service that needs only the library. It ends well once the broker has confirmed its job.

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = vmjobs::Client::connect(&std::env::args().nth(1).ok_or("give the broker's URL")?).await?;
    let job = br#"{"key": "order-1", "target": "lab", "vm": "web-1", "action": "reboot"}"#;
    client.submit(&vmjobs::Job::from_json(job)?).await?;
    Ok(())
}
