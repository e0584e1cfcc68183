{{- if include "sublet.isDra" . }}
{{- if semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "placement=dra needs Kubernetes 1.36, or 1.34 with feature gates: see docs/install.md" }}
{{- end }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  {{- include "sublet.metadata" . | nindent 2 }}
spec:
  selectors:
    - cel:
        expression: device.driver == "sublet" && device.attributes["sublet"].mode != "closed"
{{- if .Values.admissionPolicies.ownNode.enabled }}
---
# RBAC can only grant every ResourceSlice, of every node and driver.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-own-slice
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourceslices]}
  matchConditions:
    - name: the-daemon
      expression: request.userInfo.username == {{ include "sublet.account" . | toJson }}
  validations:
    # Neither field can be changed later.
    - expression: >-
        object.spec.driver == 'sublet' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.spec.?nodeName.orValue('')]
      reason: Forbidden
      message: sublet may publish only its own devices, on the Node that its token is bound to
---
{{ include "sublet.binding" (list . "sublet-own-slice") }}
{{- end }}
{{- end }}
