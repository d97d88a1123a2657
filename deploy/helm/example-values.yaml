image:
  repository: registry.example.com/vmjobs

config: |
  [targets.lab]
  driver = "proxmox"
  url = "https://pve1.example.com:8006"
  token_file = "/run/secrets/vmjobs/proxmox-token"
  max_concurrent = 8

  [clients.portal]
  token_file = "/run/secrets/vmjobs/portal-token"
  amqp_user = "vmjobs-producer"
  targets = ["lab"]
  actions = ["*"]
