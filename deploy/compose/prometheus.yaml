global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: vmjobs
    # Compose's DNS answers with every replica.
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464, refresh_interval: 15s}
