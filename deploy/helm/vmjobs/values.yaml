image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the workers' TOML configuration. It goes into a ConfigMap, so a secret written in it is refused:
# give `<name>_file` or `<name>_env`.
config: ""

# An existing Secret, mounted at /run/secrets/vmjobs. Its keys `amqp-url` and `redis-url` name the servers,
# unless `config` does.
secretName: vmjobs

tls:
  # An existing Secret of type kubernetes.io/tls. With it, workers serve only HTTPS.
  secretName: ""

# An existing ServiceAccount, for KubeVirt and Rancher targets in this cluster (see deploy/rbac).
# Without one, the pods get no token.
serviceAccountName: ""

# Ignored while `autoscaling` is enabled.
replicas: 2

# Needs KEDA, and a Prometheus that scrapes the workers.
autoscaling:
  enabled: false
  prometheusUrl: ""
  # A KEDA TriggerAuthentication, and KEDA's name for its kind, if Prometheus wants a login.
  authenticationName: ""
  authModes: bearer
  # The workers' `job` label; by default the one that `serviceMonitor` gives them.
  prometheusJob: ""
  # At least 1: with no worker, nothing admits jobs or reports them.
  minReplicas: 2
  maxReplicas: 8
  # For more replicas than `max_jobs` calls for, so that one's death stalls fewer jobs. 0 leaves it to `max_jobs`.
  jobsPerWorker: 0

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 15s
  # With `tls`. By default it trusts that Secret's ca.crt, for the name <service>.<namespace>.svc.
  tlsConfig: {}
  labels: {}
prometheusRule:
  # --set-file prometheusRule.rules=deploy/monitoring/alerts.yaml
  rules: ""
  labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# As in a pod's spec.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
