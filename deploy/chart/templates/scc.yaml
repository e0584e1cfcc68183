{{- if .Values.openshift.createSecurityContextConstraints }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- include "sublet.metadata" . | nindent 2 }}
users:
  - {{ include "sublet.account" . }}
  - {{ include "sublet.account" . }}-uninstall
  - {{ include "sublet.account" . }}-upgrade
  - {{ include "sublet.account" . }}-controller
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostNetwork: {{ .Values.hostNetwork }}
allowHostPorts: {{ .Values.hostNetwork }}
allowHostIPC: false
readOnlyRootFilesystem: false
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, downwardAPI, emptyDir, hostPath, projected, secret]
{{- end }}
