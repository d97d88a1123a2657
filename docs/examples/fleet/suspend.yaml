# The label comes first: from then on its owner can only read the VM.
key: invoice-77-suspend
target: lab
vm: cust-1234
action: update
spec:
  labels: {suspended: unpaid}
  autostart: false
---
key: invoice-77-stop
target: lab
vm: cust-1234
action: stop
params: {timeout: 60s, force: true} # asks the guest, and cuts the power after a minute
