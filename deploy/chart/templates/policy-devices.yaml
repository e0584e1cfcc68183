{{- if .Values.admissionPolicies.devices.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-devices
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change annotations too, and a Binding's are copied to its Pod.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-the-scheduler
      expression: >-
        !(request.userInfo.username in {{ toJson .Values.admissionPolicies.devices.schedulerAccounts }})
  variables:
    - name: wanted
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: written
      expression: >-
        variables.wanted.filter(key,
          key.endsWith('.gpus.devices') && key.startsWith({{ toJson .Values.options.annotationPrefix }}) &&
          !(key in variables.before && variables.before[key] == variables.wanted[key]))
  validations:
    - expression: size(variables.written) == 0
      reason: Forbidden
      message: only the scheduler may assign GPUs; remove the .gpus.devices annotation
      messageExpression: >-
        'only the scheduler may assign GPUs; leave ' + variables.written[0] + ' to it'
---
{{ include "sublet.binding" (list . "sublet-devices") }}
{{- end }}
