key: ticket-871-restore
target: lab
vm: web-1
action: restore_backup
params: {backup: latest, preserve: [cpu, memory]}
