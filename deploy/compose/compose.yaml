# All of vmjobs on one machine, with a simulated Proxmox VE. See docs/deployment.md.
name: vmjobs

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  worker:
    <<: *hardened
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: worker}
    restart: unless-stopped
    stop_grace_period: 30s
    deploy: {replicas: 2}
    environment:
      VMJOBS_AMQP_URL: amqp://vmjobs:${PASSWORD:?put PASSWORD=<16 or more letters and digits> in .env}@rabbitmq:5672/%2f
      VMJOBS_REDIS_URL: redis://:${PASSWORD}@redis:6379
      ADMIN_TOKEN: ${PASSWORD}
    volumes: ["./worker.toml:/etc/vmjobs/worker.toml:ro"]
    # Each replica gets a free port of the host: `docker compose port worker 9464`.
    ports: ["127.0.0.1::9464"]
    depends_on:
      rabbitmq: {condition: service_healthy}
      redis: {condition: service_healthy}
      simulator: {condition: service_started}

  simulator:
    <<: *hardened
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: simulator}
    restart: unless-stopped
    command: [proxmox, "--listen=0.0.0.0:8006", --task-time=1s, --no-request-log]

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    # The node's data is filed under its host name, and a new container would get another.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: vmjobs
      RABBITMQ_DEFAULT_PASS: ${PASSWORD}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672"]
    healthcheck:
      # Not rabbitmq-diagnostics, which as root can write the Erlang cookie before the server does.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 24

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction,
              --maxmemory, 1gb, --requirepass, "${PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      retries: 24

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${PASSWORD}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/vmjobs.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/vmjobs.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  rabbitmq:
  redis:
  prometheus:
