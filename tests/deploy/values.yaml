# A value for everything that the chart offers.
image: {repository: example.org/binwake, tag: "7", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
pipelines: {first: "# one", second.toml: "# two"}
secret: "123"
replicas: 3
group: {enabled: true, name: shared}
spill:
  ephemeral:
    volumeClaimTemplate:
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
listen: {host: "[::]", port: 8080}
podMonitor: {enabled: true, labels: {release: prometheus}}
serviceAccount: {annotations: {eks.amazonaws.com/role-arn: role}}
resources: {limits: {memory: 2Gi}}
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
extraArgs: [--threads, "4"]
env: [{name: AWS_REGION, value: eu-west-1}]
envFrom: [{secretRef: {name: variables}}]
extraVolumes: [{name: kerberos, configMap: {name: kerberos}}]
extraVolumeMounts: [{name: kerberos, mountPath: /etc/krb5.conf, subPath: krb5.conf}]
podAnnotations: {prometheus.io/scrape: "false"}
podLabels: {team: data, app.kubernetes.io/name: other}
nodeSelector: {kubernetes.io/arch: arm64}
tolerations: [{key: data, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
