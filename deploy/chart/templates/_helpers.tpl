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

{{/* CEL: nothing differs between the variables `old` and `new` but the condition of that type. */}}
{{- define "sublet.onlyCondition" -}}
[[variables.new, variables.old], [variables.old, variables.new]].all(pair,
  pair[0].metadata.all(key, key == 'managedFields' ||
    key in pair[1].metadata && pair[0].metadata[key] == pair[1].metadata[key]) &&
  pair[0].status.all(key, key == 'conditions' ||
    key in pair[1].status && pair[0].status[key] == pair[1].status[key]) &&
  pair[0].status.?conditions.orValue([]).all(condition,
    condition.type == '{{ . }}' || condition in pair[1].status.?conditions.orValue([])))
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
