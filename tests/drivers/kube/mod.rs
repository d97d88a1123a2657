//! The KubeVirt and Rancher drivers, against the simulator alone and with a real kube-apiserver behind it.

mod api_server;
mod kubevirt;
mod lab;
mod rancher;
mod rbac;
mod wire;
