{{- $values := .Values }}
{{- $name := include "binwake.name" . }}
{{- $args := list "run" "/etc/binwake" "--listen" (printf "%s:%v" $values.listen.host $values.listen.port) "--log-format" "json" }}
{{- if $values.group.enabled }}
{{- $args = concat $args (list "--group" (default $name $values.group.name)) }}
{{- else if gt (int $values.replicas) 1 }}
{{- fail "without a group, the workers would stop each other's pipelines. Set replicas to 1, or group.enabled to true" }}
{{- end }}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $values.listen.port) }}
{{- $_ := set $annotations "checksum/pipelines" (toJson $values.pipelines | sha256sum) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "binwake.metadata" . | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    {{- if $values.group.enabled }}
    # A worker with a broken file never gets ready, so the old ones keep running.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "binwake.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "binwake.selector" . | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- mergeOverwrite $annotations $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ default $name $values.serviceAccount.name | quote }}
      automountServiceAccountToken: false
      # A Service named mysql would set MYSQL_PORT to a URL, which a pipeline's template may read.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "binwake.selector" . | nindent 14 }}
      {{- range $key, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: binwake
          image: {{ printf "%s:%s" $values.image.repository (default .Chart.AppVersion $values.image.tag) | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args: {{ concat $args $values.extraArgs | toJson }}
          {{- range $key, $value := pick $values "env" "envFrom" "resources" }}
          {{- with $value }}
          {{ $key }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ $values.listen.port }}
          # This stays up through an outage of MySQL or Kafka, which a restart would not cure.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: pipelines
              mountPath: /etc/binwake
              readOnly: true
            - name: spill
              mountPath: /var/tmp
            {{- if $values.secret }}
            - name: secret
              mountPath: /run/secrets/binwake
              readOnly: true
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: pipelines
          configMap:
            name: {{ $name }}
        - name: spill
          {{- default (dict "emptyDir" dict) $values.spill | toYaml | nindent 10 }}
        {{- with $values.secret }}
        - name: secret
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # r--r-----
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
