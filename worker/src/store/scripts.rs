//! The Lua scripts, each joined to the library that they share.

use std::sync::LazyLock;

pub struct Script {
    pub source: &'static str,
    pub hash: LazyLock<String>,
}

macro_rules! scripts {
    ($($name:ident = $file:literal),+ $(,)?) => {
        $(pub static $name: Script = Script {
            source: concat!(
                include_str!("lua/lib/core.lua"),
                include_str!("lua/lib/record.lua"),
                include_str!("lua/lib/job.lua"),
                include_str!("lua/lib/target.lua"),
                include_str!("lua/lib/line.lua"),
                include_str!("lua/lib/gate.lua"),
                include_str!("lua/lib/batch.lua"),
                include_str!("lua/lib/outbox.lua"),
                include_str!(concat!("lua/", $file)),
            ),
            hash: LazyLock::new(|| redis::Script::new($name.source).get_hash().to_owned()),
        };)+

        pub static ALL: &[&Script] = &[$(&$name),+];
    };
}

scripts! {
    REGISTER = "register.lua",
    ADMIT = "admit.lua",
    CLAIM = "claim.lua",
    LEASED = "leased.lua",
    PROBED = "probed.lua",
    OUTBOX = "outbox.lua",
    AUDIT = "audit.lua",
    TICK = "tick.lua",
    OPERATE = "operate.lua",
    INSPECT = "inspect.lua",
}
