//! Judges the policies that are in force on our queues.
//!
//! Where a policy and a queue's arguments both give a limit, RabbitMQ takes the lower. So a queue cannot resist one.

use serde_json::Value;
use vmjobs_engine::Finding;
use vmjobs_plumbing::amqp::topology::{self, DELIVERY_LIMIT};
use vmjobs_schemas::Namespace;

use crate::broker::QueueReport;

const ADVICE: &str = "import the policies in deploy/access/rabbitmq.json, and keep operator policies off it";

pub fn judge_policies(namespace: &Namespace, queues: &[QueueReport]) -> Vec<Finding> {
    if queues.iter().any(|queue| queue.effective_policy_definition.is_none()) {
        return vec![Finding::Warning("this RabbitMQ does not show the queues' policies".into())];
    }
    let mut findings: Vec<_> = queues.iter().flat_map(|queue| judge(namespace, queue)).collect();
    if findings.is_empty() && !queues.is_empty() {
        findings.push(Finding::Good("no policy lets a queue drop a job".into()));
    }
    findings
}

fn judge(namespace: &Namespace, queue: &QueueReport) -> Vec<Finding> {
    let (name, policy) = (&queue.name, queue.effective_policy_definition.as_ref().unwrap_or(&Value::Null));
    let (is_intake, is_hold) = (*name == namespace.intake(), *name == namespace.hold());
    let has_jobs = is_intake || is_hold || *name == namespace.audit();
    let is_witness = [namespace.marks(), namespace.ledger(), namespace.epoch()].contains(name);
    let refuses = policy["overflow"].as_str().map_or(is_hold, |overflow| overflow == "reject-publish");
    let hands_on = is_intake
        && refuses
        && policy["dead-letter-exchange"] == topology::dropped(namespace).as_str()
        && policy["dead-letter-strategy"] == "at-least-once";

    // What each setting does, and whether that can lose a job or what a recovery needs.
    let harm = |setting: &str, value: &Value| match setting {
        "expires" => Some(("deletes the queue when it is idle", has_jobs || is_witness)),
        "max-length" | "max-length-bytes"
            if refuses && [namespace.audit(), namespace.marks()].contains(name) =>
        {
            Some(("can stop every job", true))
        }
        "max-length" | "max-length-bytes" if refuses => Some(("makes the queue refuse messages", false)),
        "max-length" | "max-length-bytes" => Some(("drops the oldest messages", has_jobs)),
        "overflow" if is_hold && !refuses => Some(("lets messages be lost on their way to the audit", true)),
        "delivery-limit" if value.as_i64().is_none_or(|limit| !(0..DELIVERY_LIMIT).contains(&limit)) => None,
        // Its messages expire anyway, and nobody consumes it.
        "message-ttl" | "delivery-limit" if is_hold => None,
        "message-ttl" | "delivery-limit" if hands_on => Some(("gets waiting jobs rejected", false)),
        "message-ttl" => Some(("drops messages that wait", has_jobs || is_witness)),
        "delivery-limit" => Some(("drops messages that are redelivered", has_jobs)),
        _ => None,
    };
    let finding = |(setting, value): (&String, &Value)| {
        let (effect, loses_jobs) = harm(setting, value)?;
        let text = format!("a policy gives {name} `{setting}: {value}`, which {effect}");
        Some(if loses_jobs { Finding::Problem(format!("{text}; {ADVICE}")) } else { Finding::Warning(text) })
    };
    let mut findings: Vec<_> = policy.as_object().into_iter().flatten().filter_map(finding).collect();
    if is_intake && !hands_on {
        let risk = format!("a job whose AMQP `expiration` passes while it waits in {name} gets no result");
        findings.push(Finding::Warning(format!("{risk}; {ADVICE}")));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn worst(queue: &str, policy: Value) -> &'static str {
        let queue = json!({"name": format!("vmjobs.{queue}"), "effective_policy_definition": policy});
        let findings = judge_policies(&Namespace::default(), &[serde_json::from_value(queue).unwrap()]);
        match findings.as_slice() {
            [Finding::Good(_)] => "ok",
            _ if findings.iter().any(|finding| matches!(finding, Finding::Problem(_))) => "fails",
            _ => "warns",
        }
    }

    #[test]
    fn only_a_policy_that_can_lose_a_job_fails() {
        for (queue, policy, wanted) in [
            ("intake", json!({}), "warns"),
            ("intake", json!({"max-length": 10}), "fails"),
            ("intake", json!({"max-length-bytes": 10, "overflow": "reject-publish"}), "warns"),
            ("intake", json!({"message-ttl": 10, "dead-letter-exchange": "theirs"}), "fails"),
            ("intake", json!({"delivery-limit": 20}), "fails"),
            ("audit", json!([]), "ok"),
            ("audit", json!({"delivery-limit": -1, "target-group-size": 3}), "ok"),
            ("audit", json!({"message-ttl": 10}), "fails"),
            ("hold", json!({"message-ttl": 10}), "ok"),
            ("hold", json!({"max-length": 10}), "warns"),
            ("hold", json!({"overflow": "drop-head"}), "fails"),
            ("audit", json!({"max-length": 10, "overflow": "reject-publish"}), "fails"),
            ("marks", json!({"message-ttl": 10}), "fails"),
            ("epoch", json!({"expires": 10}), "fails"),
            ("results", json!({"max-length": 10}), "warns"),
            ("results", Value::Null, "warns"),
        ] {
            assert_eq!(worst(queue, policy.clone()), wanted, "{policy} on {queue}");
        }
    }

    #[test]
    fn the_shipped_policy_of_intake_passes_and_makes_limits_safe() {
        let shipped = json!({
            "overflow": "reject-publish",
            "dead-letter-exchange": "vmjobs.dropped",
            "dead-letter-strategy": "at-least-once",
        });
        assert_eq!(worst("intake", shipped.clone()), "ok");
        for (setting, wanted) in [
            ("max-length", "warns"),
            ("message-ttl", "warns"),
            ("delivery-limit", "warns"),
            ("expires", "fails"),
        ] {
            let mut limited = shipped.clone();
            limited[setting] = 10.into();
            assert_eq!(worst("intake", limited), wanted, "{setting}");
        }
    }
}
