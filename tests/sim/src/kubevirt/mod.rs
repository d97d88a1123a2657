//! KubeVirt.
