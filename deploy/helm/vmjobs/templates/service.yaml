apiVersion: v1
kind: Service
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "vmjobs.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
