{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "vmjobs.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "vmjobs.scheme" . }}
      {{- if .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- else if .Values.tls.secretName }}
      tlsConfig:
        serverName: {{ include "vmjobs.name" . }}.{{ .Release.Namespace }}.svc
        ca: {secret: {name: {{ quote .Values.tls.secretName }}, key: ca.crt}}
      {{- end }}
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "vmjobs.prometheusJob" . | quote }}}
{{- end }}
