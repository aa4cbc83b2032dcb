{{- define "binwake.name" -}}
{{ contains "binwake" .Release.Name | ternary .Release.Name (printf "%s-binwake" .Release.Name) }}
{{- end }}

{{- define "binwake.selector" -}}
app.kubernetes.io/name: binwake
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "binwake.metadata" -}}
name: {{ include "binwake.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "binwake.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
