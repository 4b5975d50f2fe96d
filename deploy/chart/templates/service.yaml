apiVersion: v1
kind: Service
{{ include "mooring.metadata" (dict "root" . "suffix" "metrics") }}
spec:
  selector:
    {{- include "mooring.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
