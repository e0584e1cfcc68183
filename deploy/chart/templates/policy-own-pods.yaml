{{- if .Values.admissionPolicies.ownNode.enabled }}
# RBAC can only grant the whole of every Pod, so these rights come only with their policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-own-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods, pods/status], verbs: [patch]}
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
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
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
    {{- $ours := list "DisruptionTarget" "sublet/Borrowing" "sublet/Parked" "sublet/OnGpu" }}
    - expression: {{ include "sublet.onlyConditions" $ours | toJson }}
      reason: Forbidden
      message: sublet may change only the condition DisruptionTarget and its own
    # That is how it fails a Pod which was bound to a drained GPU.
    - expression: >-
        variables.new.spec == variables.old.spec ||
        variables.old.status.phase == 'Pending' &&
        variables.old.metadata.?annotations.orValue({}).exists(key, key.endsWith('.gpus.devices')) &&
        [[variables.new.spec, variables.old.spec], [variables.old.spec, variables.new.spec]].all(pair,
          pair[0].all(key, key == 'activeDeadlineSeconds' || key in pair[1] && pair[0][key] == pair[1][key]))
      reason: Forbidden
      message: sublet may set only the deadline, and only of a fractional Pod that has not started
---
{{ include "sublet.binding" (list . "sublet-own-pods") }}
{{- end }}
