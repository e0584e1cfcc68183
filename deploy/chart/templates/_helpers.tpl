{{- define "sublet.selector" -}}
app.kubernetes.io/name: sublet
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "sublet.labels" -}}
{{ include "sublet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name is fixed, so that Helm refuses a second release: a node has room for one daemon. */}}
{{- define "sublet.metadata" -}}
name: sublet
labels:
  {{- include "sublet.labels" . | nindent 2 }}
{{- end }}

{{- define "sublet.account" -}}
system:serviceaccount:{{ .Release.Namespace }}:sublet
{{- end }}

{{- define "sublet.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the daemon's Pod and the uninstall hook's have in common. */}}
{{- define "sublet.podSettings" -}}
{{- if .Values.hostNetwork -}}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{ end -}}
enableServiceLinks: false # a Service named sublet would set SUBLET_* variables
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* CEL: nothing differs between the variables `old` and `new` but the conditions of those types. */}}
{{- define "sublet.onlyConditions" -}}
[[variables.new, variables.old], [variables.old, variables.new]].all(pair,
  pair[0].metadata.all(key, key in ['managedFields', 'generation'] ||
    key in pair[1].metadata && pair[0].metadata[key] == pair[1].metadata[key]) &&
  pair[0].status.all(key, key == 'conditions' ||
    key in pair[1].status && pair[0].status[key] == pair[1].status[key]) &&
  pair[0].status.?conditions.orValue([]).all(condition,
    condition.type in {{ toJson . }} || condition in pair[1].status.?conditions.orValue([])))
{{- end }}

{{/* A quantity of memory in MiB, rounded up. */}}
{{- define "sublet.mebibytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $number := regexFind `^[0-9]*\.?[0-9]+([eE]\+?[0-9]+)?` (toString .) -}}
{{- $unit := trimPrefix $number (toString .) -}}
{{- if not (and $number (hasKey $units $unit)) -}}
{{- fail (printf "%q is no size for options.hostBudget or resources: write one such as 16Gi" (toString .)) -}}
{{- end -}}
{{- divf (mulf $number (get $units $unit)) 1048576 | ceil | int64 -}}
{{- end }}

{{/* With the host budget, so that the scheduler gives that memory to no other Pod. */}}
{{- define "sublet.resources" -}}
{{- $resources := deepCopy .Values.resources -}}
{{- with .Values.options.hostBudget -}}
{{- $budget := include "sublet.mebibytes" . -}}
{{- $_ := merge $resources (dict "requests" (dict "memory" (dig "limits" "memory" 0 $resources))) -}}
{{- range $sizes := values $resources -}}
{{- if and (kindIs "map" $sizes) (hasKey $sizes "memory") -}}
{{- $_ := set $sizes "memory" (printf "%dMi" (add (include "sublet.mebibytes" $sizes.memory) $budget)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $resources -}}
{{- end }}

{{/* For the containers that only speak to the API server. */}}
{{- define "sublet.helperSettings" -}}
env: {{ toJson .Values.extraEnv }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson .Values.resources }}
volumeMounts: {{ toJson .Values.extraVolumeMounts }}
{{- end }}

{{- define "sublet.nodeMounts" -}}
# At the host's path, since the runtime mounts paths from it into tenants.
- {name: state, mountPath: {{ quote .Values.stateDir }}}
# The folder, since the runtime makes a new socket whenever it starts.
- {name: nri, mountPath: /run/nri}
# For the driver's memory limits, and to move MPS and the doorkeeper out of this container.
- {name: cgroups, mountPath: /sys/fs/cgroup}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "sublet.nodeVolumes" -}}
- name: state
  hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
- name: nri
  hostPath: {path: {{ dir .Values.nriSocket | quote }}, type: DirectoryOrCreate}
- name: cgroups
  hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/*
The GPU Operator sets this label from 26.7 on, and then waits for the Pods that select it before it
replaces a driver. It must be in the nodeSelector for that, and no node of an older one would match.
*/}}
{{- define "sublet.nodeSelector" -}}
{{- $selector := deepCopy (.Values.nodeSelector | default dict) -}}
{{- $label := "nvidia.com/gpu.deploy.client" -}}
{{- $wanted := dig "driverClientLabel" "auto" .Values.AsMap -}}
{{- if and .Values.followDriverUpgrades (eq (toString $wanted) "auto") -}}
{{- $wanted = false -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- $wanted = or $wanted (hasKey (.metadata.labels | default dict) $label) -}}
{{- end -}}
{{- end -}}
{{- if and .Values.followDriverUpgrades $wanted -}}
{{- $_ := set $selector $label "true" -}}
{{- end -}}
{{- toJson $selector -}}
{{- end }}

{{/* The default is left out in a cluster that is seen not to have it, as no Pod could be created. */}}
{{- define "sublet.runtimeClass" -}}
{{- $isMissing := and (eq .Values.runtimeClassName "nvidia") (lookup "v1" "Namespace" "" "kube-system") (not (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia")) -}}
{{- if not (or .Values.cdi.enabled $isMissing) -}}
{{- .Values.runtimeClassName -}}
{{- end -}}
{{- end }}

{{- define "sublet.checksTerms" -}}
{{- if and (dig "admissionPolicies" "terms" "enabled" true .Values.AsMap) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- end -}}
{{- end }}

{{/* Like other values that 0.1.0 lacked, it is missing after an upgrade with --reuse-values. */}}
{{- define "sublet.isDra" -}}
{{- if eq (.Values.placement | default "annotations") "dra" }}true{{ end -}}
{{- end }}
