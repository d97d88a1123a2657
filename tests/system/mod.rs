//! The whole product: real worker processes on real RabbitMQ and Redis, with a simulated Proxmox VE.

mod bad_input;
mod broker_faults;
mod commands;
mod lab;
mod main_path;
mod redis_faults;
mod simulators;
mod target_faults;
mod telemetry;
mod worker_faults;
