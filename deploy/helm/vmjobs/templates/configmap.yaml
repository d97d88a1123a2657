{{- $config := required "config is required: the workers' TOML configuration" .Values.config | default "" | fromToml }}
{{- with $config.Error }}{{ fail (printf "config is not TOML: %s" .) }}{{ end }}
{{- include "vmjobs.refuseSecrets" $config -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
data:
  worker.toml: {{ .Values.config | quote }}
