{{- with dig "metrics" "allowFrom" list .Values.AsMap }}
{{- if $.Values.hostNetwork }}
{{- fail "metrics.allowFrom is a NetworkPolicy, which does not apply with hostNetwork" }}
{{- end }}
# /metrics names the Pods of every namespace. The kubelet's probes pass any NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sublet.metadata" $ | nindent 2 }}
  namespace: {{ $.Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      {{- include "sublet.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.port }}}]
{{- end }}
