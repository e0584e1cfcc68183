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
    - expression: >-
        [[variables.new, variables.old], [variables.old, variables.new]].all(pair,
          pair[0].metadata.all(key, key == 'managedFields' ||
            key in pair[1].metadata && pair[0].metadata[key] == pair[1].metadata[key]) &&
          pair[0].status.all(key, key == 'conditions' ||
            key in pair[1].status && pair[0].status[key] == pair[1].status[key]) &&
          pair[0].status.?conditions.orValue([]).all(condition,
            condition.type == 'gpu-fractioning.nvidia.com/Ready' ||
            condition in pair[1].status.?conditions.orValue([])))
      reason: Forbidden
      message: sublet may change only its own condition
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-own-node
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  policyName: sublet-own-node
  validationActions: [Deny]
{{- end }}
