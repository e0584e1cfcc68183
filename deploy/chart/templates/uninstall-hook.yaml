{{- define "sublet.uninstallMetadata" -}}
name: sublet-uninstall
namespace: {{ .Release.Namespace }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sublet.uninstallMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sublet.uninstallMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [sublet], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sublet.uninstallMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sublet-uninstall}
subjects:
  - {kind: ServiceAccount, name: sublet-uninstall, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sublet.uninstallMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "sublet.podSettings" . | nindent 6 }}
      serviceAccountName: sublet-uninstall
      restartPolicy: Never
      containers:
        - name: stop-daemons
          {{- include "sublet.image" . | nindent 10 }}
          command:
            - python3
            - -c
            - |
              {{- .Files.Get "files/stop_daemons.py" | trim | nindent 14 }}
          args: [{{ quote .Release.Namespace }}, sublet]
          {{- include "sublet.helperSettings" . | nindent 10 }}
      volumes: {{ toJson .Values.extraVolumes }}
