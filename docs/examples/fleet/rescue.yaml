key: ticket-872-rescue
target: lab
vm: web-1
action: update
disruption: restart
spec:
  cdroms: {ide3: {image: "local:iso/rescue.iso"}}
  boot_order: [ide3, scsi0]
