//! Kubernetes, as KubeVirt and Rancher use it.
