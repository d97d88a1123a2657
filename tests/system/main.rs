//! The whole product: real worker processes on real RabbitMQ and Redis, with a simulated Proxmox VE.

mod lab;
mod main_path;
