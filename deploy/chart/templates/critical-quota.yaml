{{- if and (contains "-gke" .Capabilities.KubeVersion.Version) (hasPrefix "system-" .Values.priorityClassName) }}
# GKE creates a Pod of a critical class only in a namespace that has a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "sublet.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
