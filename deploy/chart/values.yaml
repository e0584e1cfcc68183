image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: sublet
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Options of `sublet run`. A changed value replaces the daemons, and no tenant stops.
options:
  engine: guard
  onReclaim: spill
  claimTimeout: 60
  # For what is spilled or suspended. It is added to the memory request and limit of `resources`.
  # If empty it is half of the node's memory, of which Kubernetes then knows nothing.
  hostBudget: 16Gi
  returnDelay: 5
  suspendTimeout: 0 # seconds; a suspended process waits for as long as it takes if 0
  mpsTimeout: 30
  annotationPrefix: nvidia.com/container.
  failOpen: false
  noSmSharing: false
  observeOnly: false
  requiredPlugin: false
  logLevel: info
  simulate: "" # such as 2x16Gi
extraArgs: []
# Such as {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring:4318"}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Paths on the node. The state folder must allow exec, and must not move while tenants run.
stateDir: /var/lib/sublet
nriSocket: /var/run/nri/nri.sock

# How the daemon gets its GPUs: through this RuntimeClass ("" for the default runtime), or, where
# the GPU Operator's NRI plugin is on, through CDI. Then tenants get theirs through CDI too.
runtimeClassName: nvidia
cdi:
  enabled: false

# The policies need Kubernetes 1.30.
admissionPolicies:
  # Only these users may give a Pod its GPUs.
  devices:
    enabled: true
    schedulerAccounts:
      - system:serviceaccount:kai-scheduler:binder
  # A daemon may change only its own condition on its own Node, and DisruptionTarget on its Pods.
  ownNode:
    enabled: true

# KAI's operator looks for GpuFractioningConfig/default. One that exists already is left alone.
# To leave out the CRD as well, install with --skip-crds.
gpuFractioningConfig:
  create: true

# /healthz, /readyz and /metrics. Use "::" in an IPv6 cluster.
listenAddress: 0.0.0.0
port: 2112
hostNetwork: false
prometheusAnnotations: true
podMonitor:
  enabled: false
  interval: 30s
  scrapeTimeout: 10s
  labels: {}

nodeSelector:
  nvidia.com/gpu.present: "true"
# Leave a node while the GPU Operator replaces its driver. Without that operator, turn this off.
followDriverUpgrades: true
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: system-node-critical
maxUnavailable: 1
podAnnotations: {}
podLabels: {}

# No CPU limit: tenants wait while the daemon is throttled. MPS is not counted here.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}

selinux:
  # Label the state folder container_file_t, so that confined tenants can use their part of it.
  relabelStateDir: false
openshift:
  createSecurityContextConstraints: false
