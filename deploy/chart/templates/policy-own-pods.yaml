{{- if .Values.admissionPolicies.ownNode.enabled }}
# RBAC can only grant the whole status of every Pod, so this right comes only with its policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-own-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-own-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sublet-own-pods}
subjects:
  - {kind: ServiceAccount, name: sublet, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-own-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: the-daemon
      expression: request.userInfo.username == {{ include "sublet.account" . | toJson }}
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
          [oldObject.spec.?nodeName.orValue('')]
      reason: Forbidden
      message: sublet may update only Pods of the Node that its token is bound to
    - expression: {{ include "sublet.onlyCondition" "DisruptionTarget" | toJson }}
      reason: Forbidden
      message: sublet may change only the condition DisruptionTarget
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-own-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  policyName: sublet-own-pods
  validationActions: [Deny]
{{- end }}
