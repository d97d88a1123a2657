key: ticket-872-back
target: lab
vm: web-1
action: update
disruption: restart
spec:
  cdroms: {ide3: null}
  boot_order: [scsi0]
