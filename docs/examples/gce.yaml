# Creates web-1 on Google Compute Engine, or brings it to this state.
target: lab
vm: web-1
action: ensure
disruption: restart
spec:
  image: projects/debian-cloud/global/images/family/debian-12
  cpu: {cores: 4}
  memory: 8GiB
  disks:
    boot: {size: 30GiB, storage: pd-balanced}
    data: {size: 200GiB, storage: pd-ssd}
  cloud_init:
    user: deploy
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleKeyOnly deploy]
  labels: {team: web}
  gce:
    min_cpu_platform: Intel Ice Lake
    disks:
      data: {auto_delete: false}
    nics:
      nic0:
        access_config: {}
        alias_ip_ranges: [{ip_cidr_range: /28}]
    tags: [https-server]
    deletion_protection: true
