{{- if .Values.autoscaling.enabled -}}
{{- $scaling := .Values.autoscaling -}}
{{- if not (or .Values.serviceMonitor.enabled $scaling.prometheusJob) -}}
{{- fail "autoscaling needs serviceMonitor.enabled or autoscaling.prometheusJob" -}}
{{- end -}}
{{- /* Workers also report targets that only other workers serve. */ -}}
{{- $targets := (fromToml .Values.config).targets | default dict | keys | sortAlpha | join "|" -}}
{{- $ours := printf "{job=%q, target=~%q}" ($scaling.prometheusJob | default (include "vmjobs.prometheusJob" .)) $targets -}}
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
        # Not the backlog: a job is not runnable while its target is paused, down or out of slots.
        query: sum(max by (target) (vmjobs_jobs_running{{ $ours }} + vmjobs_jobs_runnable{{ $ours }}))
        threshold: {{ $scaling.jobsPerWorker | int | quote }}
        # Workers report no targets while Redis is away, which is no reason to scale down.
        ignoreNullValues: "false"
      {{- with $scaling.authenticationName }}
        authModes: {{ quote $scaling.authModes }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
