{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if .Values.prometheusAnnotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port) "prometheus.io/path" "/metrics") }}
{{- end }}
{{- if .Values.cdi.enabled }}
{{- $_ := set $annotations "nvidia.cdi.k8s.io/container.sublet" "management.nvidia.com/gpu=all" }}
{{- end }}
{{- $kubelet := .Values.kubeletDir | default "/var/lib/kubelet" }}
{{- $draPaths := dict }}
{{- if include "sublet.isDra" . }}
{{- $draPaths = dict "registry" (print $kubelet "/plugins_registry") "plugin" (print $kubelet "/plugins/sublet") "cdi" "/var/run/cdi" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sublet.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
  annotations:
    sublet/doorkeeper: "true" # so an upgrade needs no hook to post one
spec:
  selector:
    matchLabels:
      {{- include "sublet.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0 # a second daemon on a node refuses to start
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "sublet.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- include "sublet.podSettings" . | nindent 6 }}
      serviceAccountName: sublet
      hostPID: true # NVML, NRI and MPS all speak of the host's PIDs
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- with include "sublet.runtimeClass" . }}
      runtimeClassName: {{ . }}
      {{- end }}
      nodeSelector: {{ include "sublet.nodeSelector" . }}
      {{- if .Values.followDriverUpgrades }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu-driver-upgrade-state, operator: DoesNotExist}
              - matchExpressions:
                  # All nodes are marked at once, and tenants run on until their own node's turn.
                  - key: nvidia.com/gpu-driver-upgrade-state
                    operator: In
                    values: [upgrade-done, upgrade-required, cordon-required, wait-for-jobs-required]
      {{- end }}
      {{- if .Values.selinux.relabelStateDir }}
      initContainers:
        - name: relabel
          {{- include "sublet.image" . | nindent 10 }}
          command: [chcon, --recursive, "system_u:object_r:container_file_t:s0", /state]
          securityContext: {privileged: true, runAsUser: 0}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
      {{- end }}
      containers:
        - name: sublet
          {{- include "sublet.image" . | nindent 10 }}
          command: [sublet, run]
          args:
            - "--listen=[{{ .Values.listenAddress }}]:{{ .Values.port }}"
            - --nri-socket=/run/nri/{{ base .Values.nriSocket }}
            - --detach-mps
            {{- with .Values.nriPluginDir }}
            - --nri-plugin-dir={{ . }}
            {{- end }}
            {{- if $draPaths }}
            - --placement=dra
            - --kubelet-dir={{ $kubelet }}
            {{- end }}
            {{- if .Values.cdi.enabled }}
            - --inject-cdi-device
            {{- end }}
            {{- range $name, $value := .Values.options }}
            {{- if and $value (kindIs "bool" $value) }}
            - --{{ kebabcase $name }}
            {{- else if $value }}
            - {{ printf "--%s=%v" (kebabcase $name) $value | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # Variables and not arguments, so that commands under `kubectl exec` have them too.
            - name: SUBLET_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: SUBLET_STATE_DIR, value: {{ quote .Values.stateDir }}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              exec:
                command: [python3, -m, sublet.services.mps_minder]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0}
          resources: {{ include "sublet.resources" . }}
          volumeMounts:
            {{- include "sublet.nodeMounts" . | nindent 12 }}
            {{- range $name, $path := $draPaths }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
      volumes:
        {{- include "sublet.nodeVolumes" . | nindent 8 }}
        {{- range $name, $path := $draPaths }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
