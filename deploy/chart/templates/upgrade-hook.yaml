{{- define "sublet.upgradeMetadata" -}}
name: sublet-upgrade
namespace: {{ .Release.Namespace }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- $old := lookup "apps/v1" "DaemonSet" .Release.Namespace "sublet" }}
{{- if and $old (not (dig "metadata" "annotations" "sublet/doorkeeper" "" $old)) }}
# Release 0.1.0 leaves no doorkeeper behind, so each node gets one before its daemon is replaced.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sublet.upgradeMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: sublet-upgrade}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "sublet.podSettings" . | nindent 6 }}
      {{- pick $old.spec.template.spec "nodeSelector" "affinity" "priorityClassName" | toYaml | nindent 6 }}
      serviceAccountName: sublet
      automountServiceAccountToken: false
      hostPID: true
      terminationGracePeriodSeconds: 0
      initContainers:
        - name: post
          {{- include "sublet.image" . | nindent 10 }}
          command: [python3, -m, sublet.nri.doorkeeper]
          args:
            - {{ quote .Values.stateDir }}
            - /run/nri/{{ base .Values.nriSocket }}
            - {{ .Values.nriPluginDir | default "/opt/nri/plugins" | quote }}
            - {{ quote .Values.options.annotationPrefix }}
          env: {{ toJson .Values.extraEnv }}
          securityContext: {privileged: true, runAsUser: 0}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            {{- include "sublet.nodeMounts" . | nindent 12 }}
      containers:
        - name: posted
          {{- include "sublet.image" . | nindent 10 }}
          command: [sleep, "3600"]
          resources: {{ toJson .Values.resources }}
      volumes:
        {{- include "sublet.nodeVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sublet.upgradeMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sublet.upgradeMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [sublet, sublet-upgrade], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sublet.upgradeMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-upgrade}
subjects:
  - {kind: ServiceAccount, name: sublet-upgrade, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sublet.upgradeMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "sublet.podSettings" . | nindent 6 }}
      serviceAccountName: sublet-upgrade
      restartPolicy: Never
      containers:
        - name: await-doorkeepers
          {{- include "sublet.image" . | nindent 10 }}
          command:
            - python3
            - -c
            - |
              {{- .Files.Get "files/await_doorkeepers.py" | trim | nindent 14 }}
          args: [{{ quote .Release.Namespace }}]
          {{- include "sublet.helperSettings" . | nindent 10 }}
      volumes: {{ toJson .Values.extraVolumes }}
{{- end }}
