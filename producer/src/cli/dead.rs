use std::num::NonZeroU32;

use vmjobs_schemas::api::{DeadList, DeadMessage, Replay, Replayed};

use crate::{
    api::Api,
    exit::{Exit, Failure},
    output::{self, Format},
    table,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, oldest first, with the reason
    List {
        /// List at most this many
        #[arg(long, value_name = "N", default_value = "50")]
        limit: NonZeroU32,
        #[command(flatten)]
        format: Format,
    },
    /// Send them to the workers again, as after an upgrade that can read them
    Replay {
        /// As `dead list` prints them
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// Every one
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(command: Command, api: &Api) -> Result<Exit, Failure> {
    match command {
        Command::List { limit, format } => {
            let DeadList { messages, total } =
                api.get(&["dead"], &[("limit", Some(limit.to_string()))]).await?;
            format.list("dead messages", &messages, ["ID", "AGE", "BYTES", "USER", "REASON"], row)?;
            if total > messages.len() as u64 {
                output::note(format_args!("these are {} of {total}; see --limit", messages.len()));
            }
        }
        Command::Replay { mut ids, all, format } => {
            ids.sort();
            ids.dedup();
            let asked = ids.len();
            let done: Replayed = api.post(&["dead", "replay"], &Replay { ids, all }).await?;
            let replayed = done.replayed as usize;
            format.one(&done, |_| format!("replayed {}", output::count(replayed, "message")))?;
            if replayed < asked {
                return Err(Failure::bad_input([format!(
                    "{} matched no dead message",
                    output::count(asked - replayed, "id")
                )]));
            }
        }
    }
    Ok(Exit::Success)
}

fn row(message: &DeadMessage) -> [String; 5] {
    [
        message.id.clone(),
        message.time.map(table::age).unwrap_or_default(),
        message.size.to_string(),
        message.user.clone().unwrap_or_default(),
        message.reason.clone(),
    ]
}
