image:
  repository: binwake
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The pipeline files, by name. You need at least one: --set-file pipelines.shop=shop.toml
# Helm leaves their {{ templates }} to binwake. When one changes, the workers are replaced.
pipelines: {}

# A Secret of yours. Each of its keys becomes a file in /run/secrets/binwake, which binwake reads
# at every login, so a rotated password or certificate needs no restart.
secret: ""

# The workers share the pipelines, and take over from each other.
replicas: 2
group:
  # delivery = "at-least-once" cannot run in a group. Set this to false, and replicas to 1.
  enabled: true
  # The name of their Kafka consumer group. Empty: the Deployment's name.
  name: ""

# The volume for large transactions and repairs, as in a Pod's `volumes` but without a name.
# Empty: an emptyDir on the node's disk. For more room, give an `ephemeral` volume.
spill: {}

# Where the probes, the metrics and the status page are served. In an IPv6 cluster, use "[::]".
listen:
  host: 0.0.0.0
  port: 9090

# For the Prometheus Operator. It names the job `binwake`, as the alert rules expect.
podMonitor:
  enabled: false
  labels: {}

serviceAccount:
  # An account of yours. Empty: the chart creates one, with these annotations, such as a cloud role's.
  name: ""
  annotations: {}

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

# On OpenShift, which picks the ids itself, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault

# More flags for `binwake run`, such as [--threads, "4"].
extraArgs: []

# These go into the Pod as they are.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
