image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: sublet
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Who gives Pods their GPUs. dra: the stock scheduler, from Kubernetes 1.36. annotations: KAI, or
# whoever else writes .gpus.devices.
placement: annotations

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
nriPluginDir: /opt/nri/plugins # the runtime starts the doorkeeper from here
kubeletDir: /var/lib/kubelet # for placement=dra

# How the daemon gets its GPUs: through this RuntimeClass ("" for the default runtime), or, where
# the GPU Operator's NRI plugin is on, through CDI. Then tenants get theirs through CDI too.
# Under placement=dra annotated Pods get this class as well. The default is left out if the cluster
# has no such class.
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
  # A daemon may write only what concerns its own Node.
  ownNode:
    enabled: true
  # Requests cannot be edited, and a namespace's defaults and ceilings apply.
  terms:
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
metrics:
  # If not empty, only these peers of a NetworkPolicy reach the port. For example:
  # [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  allowFrom: []
podMonitor:
  enabled: false
  interval: 30s
  scrapeTimeout: 10s
  labels: {}

nodeSelector:
  nvidia.com/gpu.present: "true"
# Leave a node while the GPU Operator replaces its driver.
followDriverUpgrades: true
# Select nvidia.com/gpu.deploy.client, so that the Operator (from 26.7) waits for sublet to leave.
# auto does so if a node has that label, which `helm template` cannot see.
driverClientLabel: auto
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
