//! Calling a script, alone or with others: the calls of lease holders share scripts, and so share the cost of
//! starting one and of syncing its writes.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot};
use vmjobs_schemas::Namespace;

use super::{
    Error, Millis,
    connection::Connection,
    leased::Leased,
    scripts::{self, Script},
};

/// A script of this size keeps Redis from others for a few milliseconds.
const MOST_CALLS: usize = 128;
const MOST_BYTES: usize = 4 << 20;
/// How long progress events wait, so that those of a quick job leave with its result and not in its way.
const LINGER: Duration = Duration::from_millis(25);

pub struct Caller {
    namespace: Namespace,
    pub connection: Connection,
    urgent_notice: Notify,
    routine_notice: Notify,
}

/// What every script returns.
#[derive(Deserialize)]
pub struct Answer<T> {
    pub result: T,
    pub now: Millis,
    notices: Option<Notices>,
    #[serde(skip)]
    pub texts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Notices {
    Urgent,
    Routine,
}

impl Caller {
    pub fn new(namespace: Namespace, connection: Connection) -> Self {
        Self { namespace, connection, urgent_notice: Notify::new(), routine_notice: Notify::new() }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        script: &Script,
        args: &str,
        texts: &[String],
    ) -> Result<Answer<T>, Error> {
        let (reply, texts) = self.connection.run(script, &self.namespace, args, texts).await?;
        let answer: Answer<T> = serde_json::from_slice(&reply)?;
        match answer.notices {
            Some(Notices::Urgent) => self.urgent_notice.notify_one(),
            Some(Notices::Routine) => self.routine_notice.notify_one(),
            None => {}
        }
        Ok(Answer { texts, ..answer })
    }

    pub async fn outbox_filled(&self) {
        let lingered = async {
            self.routine_notice.notified().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            () = self.urgent_notice.notified() => {}
            () = lingered => {}
        }
    }
}

/// Calls for `leased.lua`. Nothing waits for company: a script takes whatever came while the last one ran.
pub struct Together(mpsc::UnboundedSender<Waiting>);

struct Waiting {
    call: String,
    text: String,
    answer: oneshot::Sender<Result<Leased, Error>>,
}

impl Together {
    pub fn new(caller: Arc<Caller>) -> Self {
        let (sender, waiting) = mpsc::unbounded_channel();
        tokio::spawn(carry(caller, waiting));
        Self(sender)
    }

    pub async fn call(&self, call: String, text: String) -> Result<Leased, Error> {
        let (answer, answered) = oneshot::channel();
        let _else_the_answer_is_dropped = self.0.send(Waiting { call, text, answer });
        answered.await.map_err(|_| Error::Unusable("a call got no answer".into()))?
    }
}

async fn carry(caller: Arc<Caller>, mut waiting: mpsc::UnboundedReceiver<Waiting>) {
    while let Some(first) = waiting.recv().await {
        let mut bytes = first.call.len() + first.text.len();
        let (mut calls, mut texts, mut askers) = (first.call, vec![first.text], vec![first.answer]);
        while askers.len() < MOST_CALLS
            && bytes < MOST_BYTES
            && let Ok(next) = waiting.try_recv()
        {
            bytes += next.call.len() + next.text.len();
            calls.extend([",", &next.call]);
            texts.push(next.text);
            askers.push(next.answer);
        }
        let args = format!(r#"{{"calls":[{calls}]}}"#);
        let answers = caller.call::<Vec<Leased>>(&scripts::LEASED, &args, &texts).await;
        let answers = match answers {
            Ok(answers) => answers.result.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); askers.len()],
        };
        for (asker, answer) in askers.into_iter().zip(answers) {
            let _unless_it_has_left = asker.send(answer);
        }
    }
}

/// Arguments as a script reads them. In Lua a JSON null is not nil, and is true, so there are none.
pub fn without_nulls(mut args: Value) -> Value {
    drop_nulls(&mut args);
    args
}

/// For arguments and texts alike. The busiest scripts' arguments are structs, which must skip their nulls.
pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("ours have only text for keys")
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
