//! The Lua scripts' texts, each joined to the modules that they share.

use std::sync::LazyLock;

use serde::{Serialize, de::DeserializeOwned};

/// The argument of a script.
pub trait Request: Serialize {
    const SCRIPT: Script;
    type Reply: DeserializeOwned;
}

/// A script has no `require`. Each module becomes a local, so it can use only those before it.
macro_rules! modules {
    ($($name:ident = $file:literal),+ $(,)?) => {
        concat!($(
            "local ", stringify!($name), " = (function()\n", include_str!(concat!("scripts/lib/", $file)), "end)()\n",
        )+)
    };
}

const LIBRARY: [&str; 3] = [
    // A full Redis must still let jobs end and results retire. `lib/memory.lua` says what keeps it from filling.
    "#!lua flags=allow-oom\n",
    include_str!("scripts/lib/core.lua"),
    modules! {
        Epoch = "epoch.lua",
        State = "state.lua",
        Job = "job.lua",
        Memory = "memory.lua",
        Retention = "retention.lua",
        Refusals = "refusals.lua",
        Feed = "feed.lua",
        Outbox = "outbox.lua",
        Review = "review.lua",
        Target = "target.lua",
        Backlog = "backlog.lua",
        Batch = "batch.lua",
        Copy = "copy.lua",
        Sweep = "sweep.lua",
        Canary = "canary.lua",
        Queue = "queue.lua",
        Node = "node.lua",
        Demand = "demand.lua",
        Spread = "spread.lua",
        Line = "line.lua",
        Lock = "lock.lua",
        Turn = "turn.lua",
        Pin = "pin.lua",
        Snapshot = "snapshot.lua",
        History = "history.lua",
        Gate = "gate.lua",
        Lifecycle = "lifecycle.lua",
        Script = "script.lua",
    },
];

macro_rules! scripts {
    ($($name:ident = $file:literal),+ $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Script {
            $($name),+
        }

        impl Script {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            pub fn source(self) -> String {
                LIBRARY.concat() + match self {
                    $(Self::$name => include_str!(concat!("scripts/", $file))),+
                }
            }
        }
    };
}

scripts! {
    Migrate = "migrate.lua",
    Register = "register.lua",
    Check = "check.lua",
    Recover = "recover.lua",
    Admit = "admit.lua",
    Claim = "claim.lua",
    Update = "update.lua",
    Pin = "pin.lua",
    Glance = "glance.lua",
    Bookings = "bookings.lua",
    Locate = "locate.lua",
    Presence = "presence.lua",
    Outbox = "outbox.lua",
    Replies = "replies.lua",
    Feed = "feed.lua",
    Audit = "audit.lua",
    Tick = "tick.lua",
    Operate = "operate.lua",
    Abandon = "abandon.lua",
    Inspect = "inspect.lua",
    Usage = "usage.lua",
    Schedule = "schedule.lua",
}

impl Script {
    /// The name by which Redis knows the script once it is loaded.
    pub fn hash(self) -> &'static str {
        static HASHES: LazyLock<Vec<String>> = LazyLock::new(|| {
            Script::ALL.iter().map(|script| redis::Script::new(&script.source()).get_hash().into()).collect()
        });
        &HASHES[self as usize]
    }
}

/// For requests and the texts that go with them.
pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("ours have only text for keys")
}
