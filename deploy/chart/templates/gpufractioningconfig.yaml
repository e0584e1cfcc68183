{{- $api := "gpu-fractioning.kai.scheduler/v1alpha1" }}
{{- $existing := dict }}
{{- if .Capabilities.APIVersions.Has $api }}
{{- $existing = lookup $api "GpuFractioningConfig" "" "default" }}
{{- end }}
{{- $isOurs := eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $existing) "sublet" }}
{{- if and .Values.gpuFractioningConfig.create (or (not $existing) $isOurs) }}
apiVersion: {{ $api }}
kind: GpuFractioningConfig
metadata:
  name: default
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  # Nothing reads it, but NVIDIA's CRD requires one that never changes.
  nodeSelector:
    nvidia.com/gpu.present: "true"
{{- end }}
