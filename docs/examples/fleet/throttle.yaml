key: abuse-55-throttle
target: lab
vm: web-1
action: update
spec:
  disks: {boot: {iops: 500, bandwidth: 50MiB/s}}
  nics: {net0: {rate: 100Mbit/s}}
  firewall:
    rules:
      smtp: {direction: out, action: drop, protocol: tcp, port: 25}
