//! A copy of one namespace's keys, which can be put back into a Redis that goes on running.

use redis::Connection;

/// A namespace as it was at one moment.
#[derive(Clone, Debug, Default)]
pub struct Backup {
    /// Each key's name, and then its value as `DUMP` gives it.
    keys: Vec<Vec<u8>>,
}

impl Backup {
    /// The default is a backup of nothing.
    pub fn take(redis: &mut Connection, namespace: &str) -> Self {
        let dump = "local keys = {}
            for _, key in ipairs(redis.call('KEYS', ARGV[1] .. ':*')) do
              table.insert(keys, key)
              table.insert(keys, redis.call('DUMP', key))
            end
            return keys";
        Self { keys: redis::Script::new(dump).arg(namespace).invoke(redis).expect("Redis dumps its keys") }
    }

    /// Takes the namespace back to that moment, in one step. Keys that were to expire no longer do.
    pub fn restore(&self, redis: &mut Connection, namespace: &str) {
        let restore =
            "for _, key in ipairs(redis.call('KEYS', ARGV[1] .. ':*')) do redis.call('DEL', key) end
            for i = 2, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end";
        redis::Script::new(restore)
            .arg(namespace)
            .arg(&self.keys)
            .invoke(redis)
            .expect("Redis restores its keys")
    }
}
