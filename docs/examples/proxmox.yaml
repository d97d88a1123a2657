# Clones shop-1 from a template, or brings it to this state. The names are the simulator's.
target: lab
vm: shop-1
action: ensure
disruption: restart
params: {from: tpl-debian, wait_for: address}
spec:
  cpu: {cores: 4, model: x86-64-v3}
  memory: 8GiB
  disks:
    scsi0: {size: 32GiB}
    scsi1: {size: 100GiB, storage: ceph}
  nics:
    net0: {network: vmbr0, vlan: 20}
  cloud_init:
    user: deploy
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA deploy]
    addresses:
      net0: {ip: 192.0.2.20/24, gateway: 192.0.2.1}
  labels: {team: web}
  description: The shop's front end
  autostart: true
  power: running
  proxmox:
    agent: true
    cpu: {limit: 2.5, flags: [+pcid]}
