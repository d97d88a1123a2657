//! The whole product: real worker processes on real RabbitMQ and Redis, with a simulated Proxmox VE.

mod bad_input;
mod broker_faults;
mod broker_limits;
mod broker_nodes;
mod commands;
mod deleted;
mod full_redis;
mod lab;
mod lost_writes;
mod main_path;
mod odd_messages;
mod redis_faults;
mod redis_logins;
mod replies;
mod sentinels;
mod simulators;
mod spread;
mod stuck_node;
mod target_faults;
mod telemetry;
mod three_brokers;
mod worker_faults;
mod workers_that_differ;
