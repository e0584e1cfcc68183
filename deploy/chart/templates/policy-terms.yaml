{{- if include "sublet.checksTerms" . }}
# What the scheduler counted cannot be edited. A node holds its Pods to that as well.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-edits
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: annotations-change
      expression: object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
    - name: has-a-fraction
      expression: >-
        [object, oldObject].exists(pod,
          pod.metadata.?annotations.orValue({}).exists(key, {{ include "sublet.isSizeKey" . }}))
    - name: not-the-scheduler
      expression: >-
        !(request.userInfo.username in {{ toJson .Values.admissionPolicies.devices.schedulerAccounts }})
  variables:
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: edited
      expression: >-
        variables.new.filter(key, variables.old[?key] != variables.new[?key]) +
        variables.old.filter(key, !(key in variables.new))
    # A limit that stands alone is the request too, until its container has been admitted.
    - name: fixed
      expression: >-
        variables.edited.filter(key,
          key in ['sublet/compute-request', 'sublet/urgent', 'gpu-fraction', 'gpu-memory',
            'gpu-fraction-num-devices', 'gpu-fraction-container-name'] ||
          key.startsWith({{ toJson .Values.options.annotationPrefix }}) && (
            key.endsWith('.gpu-memory.request') || key.endsWith('.gpu-compute.mode') ||
            key.endsWith('.gpu-memory.limit') && oldObject.status.phase == 'Pending' &&
              !(key.substring(0, size(key) - 5) + 'request' in variables.old)))
  validations:
    - expression: size(variables.fixed) == 0
      reason: Forbidden
      message: the scheduler has counted on this annotation; create a new Pod
      messageExpression: >-
        'the scheduler has counted on ' + variables.fixed[0] + ', so it cannot change; create a new Pod'
---
{{ include "sublet.binding" (list . "sublet-edits") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-ceilings
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
    # A Pod from before the ceiling can still be labelled, annotated and deleted.
    - name: terms-change
      expression: >-
        oldObject == null || [[object, oldObject], [oldObject, object]].exists(pair,
          pair[0].metadata.?annotations.orValue({}).exists(key,
            (key.contains('gpu-memory') || key.startsWith('gpu-fraction') || key.startsWith('sublet/compute')) &&
            pair[0].metadata.annotations[?key] != pair[1].metadata.?annotations[?key]))
    {{- include "sublet.hasFraction" . | nindent 4 }}
  variables:
    {{- include "sublet.podVariables" . | nindent 4 }}
    - name: computeLimit
      expression: string(variables.pod[?'sublet/compute-limit'].orValue('100')).replace('%', '').trim()
  validations:
    {{- range $name, $sizes := dict "max-limit" "[a.request, a.limit]" "max-request" "[a.request]" }}
    - expression: >-
        !('sublet/{{ $name }}' in variables.ns) || variables.asks.all(a, {{ $sizes }}.all(text, text == '' ||
          isQuantity(text) && !quantity(text).isGreaterThan(quantity(variables.ns['sublet/{{ $name }}']))))
      reason: Forbidden
      messageExpression: >-
        'GPU memory must be a size within the sublet/{{ $name }} of this namespace, ' + variables.ns['sublet/{{ $name }}']
    {{- end }}
    {{- range $name, $variable := dict "max-compute-limit" "computeLimit" "max-compute-request" "compute" }}
    - expression: >-
        !('sublet/{{ $name }}' in variables.ns) || variables.{{ $variable }}.matches('^[0-9]{1,3}$') &&
          int(variables.{{ $variable }}) <= int(variables.ns['sublet/{{ $name }}'])
      reason: Forbidden
      messageExpression: >-
        'sublet/{{ trimPrefix "max-" $name }} must be within the sublet/{{ $name }} of this namespace, ' + variables.ns['sublet/{{ $name }}']
    {{- end }}
    {{- if include "sublet.isDra" . }}
    - expression: >-
        !('sublet/max-limit' in variables.ns) ||
        !variables.pod.exists(key, key == 'gpu-fraction.limit' || key.endsWith('.gpu-memory.portion.limit'))
      reason: Forbidden
      message: this namespace has a sublet/max-limit, so write the limit as a size, in gpu-memory.limit
    {{- end }}
---
{{ include "sublet.binding" (list . "sublet-ceilings") }}
---
# A bad value here would refuse every fractional Pod of the namespace, and not say why.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-namespaces
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}
  variables:
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - name: bad
      expression: >-
        variables.new.filter(key, (key.startsWith('sublet/max-') || key.startsWith('sublet/default-')) &&
          (oldObject == null || oldObject.metadata.?annotations[?key] != variables.new[?key]) && !(
          key in ['sublet/max-limit', 'sublet/max-request', 'sublet/default-limit'] ?
            isQuantity(variables.new[key]) && quantity(variables.new[key]).compareTo(quantity('1Mi')) >= 0 :
          key.matches('^sublet/(max|default)-compute-request$') ? variables.new[key].matches('^([1-9]?[0-9]|100)$') :
          key.matches('^sublet/(max|default)-compute-limit$') ? variables.new[key].matches('^([1-9][0-9]?|100)$') :
          key == 'sublet/default-on-reclaim' && variables.new[key] in ['spill', 'suspend', 'terminate']))
  validations:
    - expression: size(variables.bad) == 0
      messageExpression: >-
        variables.bad[0] + ' is unknown or has a bad value: max-limit, max-request and default-limit take a size such as 8Gi, ' +
        'the compute keys a whole percent, and default-on-reclaim spill, suspend or terminate'
---
{{ include "sublet.binding" (list . "sublet-namespaces") }}
{{- end }}
