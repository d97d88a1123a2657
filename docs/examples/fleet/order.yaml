key: order-1234
target: lab
vm: cust-1234
action: clone
params:
  from: tpl-debian
  exclude_nodes: [pve3] # of the others, the one with the most free memory; or name one with `node`
  wait_for: address
spec:
  cpu: {cores: 4}
  memory: 8GiB
  disks: {scsi0: {size: 40GiB}}
  labels: {customer: acme}
  autostart: true
  power: running
  cloud_init:
    user: admin
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f admin@example.com]
    addresses: {net0: {ip: 192.0.2.10/24, gateway: 192.0.2.1}}
