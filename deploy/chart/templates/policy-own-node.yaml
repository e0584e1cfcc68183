{{- if .Values.admissionPolicies.ownNode.enabled }}
# RBAC can only grant the whole status of every Node, and a status update can change labels too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-own-node
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: the-daemon
      expression: request.userInfo.username == {{ include "sublet.account" . | toJson }}
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      reason: Forbidden
      message: sublet may update only the Node that its token is bound to
    - expression: {{ include "sublet.onlyConditions" (list "gpu-fractioning.nvidia.com/Ready") | toJson }}
      reason: Forbidden
      message: sublet may change only its own condition
---
{{ include "sublet.binding" (list . "sublet-own-node") }}
{{- end }}
