//! Proxmox VE.
