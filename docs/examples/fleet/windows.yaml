key: order-1300
target: lab
vm: desk-1
action: create
spec:
  cpu: {cores: 4}
  memory: 8GiB
  firmware: uefi_secure
  tpm: true
  disks: {scsi0: {size: 64GiB, storage: ceph}}
  cdroms:
    ide0: {image: "local:iso/win11.iso"}
    ide2: {image: "local:iso/virtio-win.iso"}
  boot_order: [scsi0, ide0]
  nics: {net0: {network: vmbr0}}
  proxmox: {os_type: win11, agent: true}
  power: running
