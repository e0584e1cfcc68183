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
