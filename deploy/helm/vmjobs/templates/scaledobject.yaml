{{- if .Values.autoscaling.enabled -}}
{{- $scaling := .Values.autoscaling -}}
{{- if not (or .Values.serviceMonitor.enabled $scaling.prometheusJob) -}}
{{- fail "autoscaling needs serviceMonitor.enabled or autoscaling.prometheusJob" -}}
{{- end -}}
{{- /* Workers also report targets that only other workers serve. */ -}}
{{- $targets := (fromToml .Values.config).targets | default dict | keys | sortAlpha | join "|" -}}
{{- $job := $scaling.prometheusJob | default (include "vmjobs.prometheusJob" .) -}}
{{- $ours := printf "{job=%q, target=~%q}" $job $targets -}}
{{- $capacity := printf "avg(vmjobs_worker_capacity{job=%q} and on (instance) vmjobs_worker_serves%s)" $job $ours -}}
{{- with $scaling.jobsPerWorker -}}
{{- $capacity = printf "clamp_max(%s, %d)" $capacity (int .) -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "vmjobs.name" . }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling.prometheusUrl is required" $scaling.prometheusUrl | quote }}
        # How many workers it takes to run what runs, and what lacks nothing but a worker.
        query: sum(max by (target) (vmjobs_jobs_running{{ $ours }} + vmjobs_jobs_runnable{{ $ours }})) / {{ $capacity }}
        threshold: "1"
        # Workers report no targets while Redis is away, which is no reason to scale down.
        ignoreNullValues: "false"
      {{- with $scaling.authenticationName }}
        authModes: {{ quote $scaling.authModes }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
