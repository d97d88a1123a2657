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

{{- /* `config` may name a certificate by itself. */ -}}
{{- define "vmjobs.scheme" -}}
{{ or .Values.tls.secretName (pick (fromToml .Values.config) "tls_cert" "tls_cert_file" "tls_cert_env") | empty | ternary "http" "https" }}
{{- end -}}

{{- /* Fails if the parsed configuration has a secret written in place. Far more people may read a ConfigMap. */ -}}
{{- define "vmjobs.refuseSecrets" -}}
{{- range $name, $value := pick . "amqp_url" "amqp_management_url" "redis_url" "redis_sentinel_url" -}}
{{- include "vmjobs.refuseText" (dict "path" $name "value" $value "pattern" "@|[?&]pass=") -}}
{{- end -}}
{{- range $name, $value := pick . "amqp_key" "redis_key" "tls_key" -}}
{{- include "vmjobs.refuseText" (dict "path" $name "value" $value "pattern" ".") -}}
{{- end -}}
{{- range $section, $tables := pick . "targets" "clients" "webhooks" -}}
{{- range $table, $settings := $tables -}}
{{- range $name, $value := pick $settings "token" "password" "app_secret" "jwt" "key" "secret" -}}
{{- include "vmjobs.refuseText" (dict "path" (list $section $table $name | join ".") "value" $value "pattern" ".") -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- /* `value` is one or a list. A table in place of text names a file or a variable. */ -}}
{{- define "vmjobs.refuseText" -}}
{{- range kindIs "slice" .value | ternary .value (list .value) -}}
{{- if and (not (kindIs "map" .)) (regexMatch $.pattern (toString .)) -}}
{{- fail (printf "config: %s is a secret, and would go into a ConfigMap; put it in the Secret and give %s_file" $.path $.path) -}}
{{- end -}}
{{- end -}}
{{- end -}}
