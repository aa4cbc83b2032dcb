{{- if not .Values.pipelines }}
{{- fail "there is no pipeline to run. Add one: --set-file pipelines.shop=shop.toml" }}
{{- end }}
{{- $files := dict }}
{{- range $name, $text := .Values.pipelines }}
{{- $file := printf "%s.toml" (trimSuffix ".toml" $name) }}
{{- if hasKey $files $file }}
{{- fail (printf "two pipelines would be the file %s. Rename one" $file) }}
{{- end }}
{{- $_ := set $files $file $text }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{- /* Not last, where the blank lines between documents would become part of a file. */}}
data:
  {{- toYaml $files | nindent 2 }}
metadata:
  {{- include "binwake.metadata" . | nindent 2 }}
