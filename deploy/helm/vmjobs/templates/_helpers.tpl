{{- define "vmjobs.name" -}}
{{- $name := contains "vmjobs" .Release.Name | ternary .Release.Name (printf "%s-vmjobs" .Release.Name) -}}
{{- /* KEDA puts `keda-hpa-` before it, and the whole must fit 63 characters. */ -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "vmjobs.selector" -}}
app.kubernetes.io/name: vmjobs
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "vmjobs.labels" -}}
{{ include "vmjobs.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "vmjobs.metadata" -}}
name: {{ include "vmjobs.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "vmjobs.labels" . | nindent 2 }}
{{- end -}}

{{- /* The alerts tell installations apart by `job`, so it holds the namespace too. */ -}}
{{- define "vmjobs.prometheusJob" -}}
{{ .Release.Namespace }}/{{ include "vmjobs.name" . }}
{{- end -}}
