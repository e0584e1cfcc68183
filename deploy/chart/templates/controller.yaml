{{- define "sublet.controllerMetadata" -}}
name: sublet-controller
labels:
  {{- include "sublet.labels" . | nindent 2 }}
{{- end }}
{{- if include "sublet.isDra" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sublet.controllerMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "sublet.controllerMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [sublet], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "sublet.controllerMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-controller}
subjects:
  - {kind: ServiceAccount, name: sublet-controller, namespace: {{ quote .Release.Namespace }}}
---
# Makes the claim templates that annotated Pods name. Two at once, as in an upgrade, do no harm.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sublet.controllerMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: sublet-controller
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "sublet.podSettings" . | nindent 6 }}
      serviceAccountName: sublet-controller
      containers:
        - name: controller
          {{- include "sublet.image" . | nindent 10 }}
          command: [python3, -m, sublet.controller]
          {{- include "sublet.helperSettings" . | nindent 10 }}
      volumes: {{ toJson .Values.extraVolumes }}
{{- end }}
