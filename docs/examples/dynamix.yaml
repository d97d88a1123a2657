# Creates web-1 on Basis Dynamix, or brings it to this state. The ids are the simulator's.
target: lab
vm: web-1
action: ensure
disruption: restart
spec:
  image: "1"
  cpu: {cores: 4}
  memory: 8GiB
  disks:
    boot: {size: 30GiB}
    logs: {size: 100GiB}
  cloud_init:
    user: deploy
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleKeyOnly deploy]
  labels: {team: web}
  description: The shop's front end
  power: running
  dynamix:
    networks:
      - {net_type: VINS, net_id: 20, address: 10.20.0.15}
    port_forwarding:
      - {public_port_start: 8443, local_port: 443, proto: tcp}
    anti_affinity_rules:
      - {topology: compute, policy: RECOMMENDED, mode: EQ, key: team, value: web}
    user_access:
      - {username: ops, access_type: RCX}
