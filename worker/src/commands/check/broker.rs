//! Checks each of RabbitMQ's addresses, and each queue's copies and policy.

use futures::future::join_all;
use vmjobs_engine::Finding;
use vmjobs_plumbing::amqp::{Brokers, Error, Node};

use super::policies::judge_policies;
use crate::{
    broker::{Broker, CONNECT_DEADLINE, Layout, Management, NodeReport, QueueReport, heartbeat},
    config::Config,
};

/// As many copies as RabbitMQ gives a new queue. With these, it outlasts the loss of any one node.
const ENOUGH_COPIES: usize = 3;

pub struct BrokerCheck<'a> {
    config: &'a Config,
    brokers: Brokers,
    management: Option<Management>,
}

impl<'a> BrokerCheck<'a> {
    /// Checks the settings, and does not connect.
    pub fn new(config: &'a Config) -> anyhow::Result<Self> {
        let brokers = Broker::new(config, "vmjobs".into())?.nodes()?;
        Ok(Self { config, management: Management::new(config, brokers.nodes()[0].vhost())?, brokers })
    }

    pub async fn run(&self) -> Vec<Finding> {
        let nodes = join_all(self.brokers.nodes().iter().map(|node| self.try_node(node)));
        let (nodes, queues) = tokio::join!(nodes, self.inspect_queues());
        let nodes = nodes.into_iter().map(|tried| tried.map_or_else(failed, Finding::Good));
        nodes.chain(queues.unwrap_or_else(|error| vec![failed(error)])).collect()
    }

    async fn try_node(&self, node: &Node) -> Result<String, Error> {
        let (connection, namespace) =
            (node.connect("vmjobs check", CONNECT_DEADLINE).await?, &self.config.namespace);
        let tried = async {
            let login = format!("logged in to {node} as {}", connection.status().username());
            if Layout::of(self.config)
                .missing(node, &connection)
                .await?
                .contains(&heartbeat::queue(namespace))
            {
                return Ok(format!("{login}; no worker has declared a queue to try yet"));
            }
            let channel = node.promptly("open a channel", connection.create_channel()).await?;
            heartbeat::take(node, &channel, namespace).await?;
            Ok(format!("{login}, and it serves quorum queues"))
        };
        let tried = tried.await;
        connection.close().await;
        tried
    }

    async fn inspect_queues(&self) -> Result<Vec<Finding>, Error> {
        let Some(management) = &self.management else {
            let advice =
                "cannot see the queues' policies, or how many copies each has; set `amqp_management_url`";
            return Ok(vec![Finding::Warning(advice.into())]);
        };
        let (nodes, mut queues) = tokio::try_join!(management.nodes(), management.queues())?;
        let ours = Layout::of(self.config).queues;
        queues.retain(|queue| ours.contains(&queue.name));
        let mut findings = judge_copies(&nodes, &queues);
        findings.extend(judge_policies(&self.config.namespace, &queues));
        Ok(findings)
    }
}

fn failed(error: Error) -> Finding {
    if error.is_transient() {
        Finding::Unreachable(error.to_string())
    } else {
        Finding::Problem(error.to_string())
    }
}

fn judge_copies(nodes: &[NodeReport], queues: &[QueueReport]) -> Vec<Finding> {
    // Two copies need both of their nodes, so two nodes can do no better than one.
    let wanted = if nodes.len() >= ENOUGH_COPIES { ENOUGH_COPIES } else { 1 };
    let runs = |member: &&String| nodes.iter().any(|node| node.running && node.name == **member);
    let judge = |QueueReport { name, members, .. }: &QueueReport| {
        let (copies, running) = (members.len(), members.iter().filter(runs).count());
        if copies < wanted {
            Some(Finding::Problem(format!(
                "{name} is on {copies} of {} nodes, so losing one may stop every job; run `rabbitmq-queues grow NODE \
                 all` for each of the others",
                nodes.len()
            )))
        } else if running * 2 <= copies {
            Some(Finding::Problem(format!("{name} cannot be used: {running} of its {copies} copies are up")))
        } else {
            None
        }
    };
    let mut findings: Vec<_> = queues.iter().filter_map(judge).collect();
    if findings.is_empty() && !queues.is_empty() {
        findings.push(Finding::Good(format!("each queue is on at least {wanted} of {} nodes", nodes.len())));
    }
    let stopped = nodes.iter().filter(|node| !node.running);
    findings.extend(stopped.map(|node| Finding::Warning(format!("the node {} is down", node.name))));
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes and members are letters. A capital is a node that is down.
    fn problem(nodes: &str, members: &str) -> Option<String> {
        let node =
            |name: char| NodeReport { name: name.to_lowercase().collect(), running: name.is_lowercase() };
        let queue = serde_json::json!({"name": "q", "members": members.chars().collect::<Vec<_>>()});
        let (nodes, queue): (Vec<_>, _) =
            (nodes.chars().map(node).collect(), serde_json::from_value(queue).unwrap());
        judge_copies(&nodes, &[queue]).into_iter().find_map(|finding| match finding {
            Finding::Problem(text) => Some(text),
            _ => None,
        })
    }

    #[test]
    fn a_queue_needs_three_copies_where_there_is_room_and_most_of_them_up() {
        for (nodes, members) in [("a", "a"), ("ab", "a"), ("abc", "abc"), ("abC", "abc"), ("abcde", "bcd")] {
            assert_eq!(problem(nodes, members), None, "{members} on {nodes}");
        }
        assert!(problem("abc", "a").unwrap().contains("q is on 1 of 3 nodes"));
        assert!(problem("abcde", "ab").unwrap().contains("rabbitmq-queues grow"));
        assert!(problem("aBC", "abc").unwrap().contains("1 of its 3 copies are up"));
        assert!(problem("aB", "b").unwrap().contains("0 of its 1 copies are up"));
    }
}
