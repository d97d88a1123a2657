use std::num::NonZeroU32;

use serde::{Serialize, de::DeserializeOwned};
use vmjobs::http::Client;
use vmjobs_schemas::api::{DeadList, DeadMessage, Deleted, Replay, Replayed};

use crate::{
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
    Replay(Selection),
    /// Delete them for good
    Delete(Selection),
}

#[derive(clap::Args)]
pub struct Selection {
    /// As `dead list` prints them
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Every one
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(command: Command, api: &Client) -> Result<Exit, Failure> {
    match command {
        Command::List { limit, format } => {
            let DeadList { messages, total } =
                api.get(&["dead"], &[("limit", Some(limit.to_string()))]).await?;
            format.list("dead messages", &messages, ["ID", "AGE", "BYTES", "USER", "REASON"], row)?;
            if total > messages.len() as u64 {
                output::note(format_args!("these are {} of {total}; see --limit", messages.len()));
            }
        }
        Command::Replay(selection) => {
            selection.send(api, "replay", "replayed", |done: &Replayed| done.replayed).await?;
        }
        Command::Delete(selection) => {
            selection.send(api, "delete", "deleted", |done: &Deleted| done.deleted).await?;
        }
    }
    Ok(Exit::Success)
}

impl Selection {
    async fn send<T: Serialize + DeserializeOwned>(
        self,
        api: &Client,
        route: &str,
        past_tense: &str,
        count: fn(&T) -> u64,
    ) -> Result<(), Failure> {
        let Self { mut ids, all, format } = self;
        ids.sort();
        ids.dedup();
        let asked = ids.len();
        let done: T = api.post(&["dead", route], &Replay { ids, all }).await?;
        let found = count(&done) as usize;
        format.one(&done, |_| format!("{past_tense} {}", output::count(found, "message")))?;
        if found < asked {
            let unmatched = output::count(asked - found, "id");
            return Err(Failure::bad_input([format!("{unmatched} matched no dead message")]));
        }
        Ok(())
    }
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
