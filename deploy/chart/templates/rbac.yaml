{{- if .Values.rbac.create }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "mooring.grant" (dict "root" $ "namespace" . "rules" "mooring.watchRules") }}
{{- end }}

{{- if .Values.watchNamespaces }}
{{- $served := .Values.watchNamespaces }}
{{- range .Values.grants.allowOutput }}
{{- if not (has .to $served) }}
{{- $served = append $served .to }}
{{- include "mooring.grant" (dict "root" $ "namespace" .to "suffix" "outputs" "rules" "mooring.outputRules") }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.leaderElection.enabled }}
{{- $namespace := .Values.leaderElection.namespace | default .Release.Namespace }}
{{- include "mooring.grant" (dict "root" $ "namespace" $namespace "suffix" "lease" "rules" "mooring.leaseRules") }}
{{- end }}
{{- end }}
