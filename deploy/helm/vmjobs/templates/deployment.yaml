{{- $config := fromToml .Values.config -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "vmjobs.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vmjobs.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # Nothing would send a worker SIGHUP, so a change must replace the pods.
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: {{ not (empty .Values.serviceAccountName) }}
      # They would fill the environment with VMJOBS_ variables, which is where settings come from.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: worker
          image: "{{ required "image.repository is required" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - {name: VMJOBS_CONFIG, value: /etc/vmjobs/worker.toml}
            - {name: VMJOBS_LISTEN, value: "0.0.0.0:9464"}
            {{- range $server := list "amqp" "redis" }}
            {{- $url := printf "%s_url" $server }}
            {{- if not (pick $config $url (print $url "_file") (print $url "_env")) }}
            - {name: VMJOBS_{{ upper $url }}_FILE, value: /run/secrets/vmjobs/{{ $server }}-url}
            {{- end }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: VMJOBS_TLS_CERT_FILE, value: /run/secrets/vmjobs-tls/tls.crt}
            - {name: VMJOBS_TLS_KEY_FILE, value: /run/secrets/vmjobs-tls/tls.key}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ include "vmjobs.scheme" . | upper }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ include "vmjobs.scheme" . | upper }}}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Lets the Service stop sending requests before the worker stops taking them.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/vmjobs, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/vmjobs, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /run/secrets/vmjobs-tls, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ include "vmjobs.name" . }}}
        - name: secrets
          secret:
            secretName: {{ quote .Values.secretName }}
            defaultMode: 288 # 0440
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
        {{- end }}
        # In memory, since libvirt targets stage cloud-init data here.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "vmjobs.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
