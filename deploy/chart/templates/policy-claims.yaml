{{- if include "sublet.isDra" . }}
{{- $api := include "sublet.mutatingApi" . }}
{{- $shared := `
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims]}
  matchConditions:
    - name: asks-for-sublet
      expression: >-
        object.spec.?devices.?requests.orValue([]).exists(r, r.?exactly.?deviceClassName.orValue('') == 'sublet' ||
          r.?firstAvailable.orValue([]).exists(s, s.deviceClassName == 'sublet'))
  variables:
    - name: parameters
      expression: >-
        dyn(object).spec.devices.?config.orValue([]).filter(c, c.?opaque.?driver.orValue('') == 'sublet').map(c, c.opaque.parameters)` }}
{{- if $api }}
# Keeps a claim that was written by hand off GPUs in the other mode, and off one GPU twice.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: sublet-claims
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  {{- $shared }}
    - name: selector
      expression: >-
        'device.attributes["sublet"].mode in ["any", "' +
        (variables.parameters.exists(p, p.?mode.orValue('') == 'sm-sharing') ? 'sm-sharing' : 'time-slicing') + '"]'
    - name: at # the one request for sublet
      expression: >-
        object.spec.devices.requests.map(r, r.?exactly.?deviceClassName.orValue('') == 'sublet' ||
          r.?firstAvailable.orValue([]).exists(s, s.deviceClassName == 'sublet')).indexOf(true)
    - {name: ours, expression: "dyn(object).spec.devices.requests[variables.at]"}
    - name: alternatives
      expression: >-
        has(variables.ours.exactly) ? [dyn({'path': dyn('exactly'), 'it': variables.ours.exactly})] :
        variables.ours.firstAvailable.transformList(i, s, dyn({'path': dyn('firstAvailable/' + string(i)), 'it': s}))
    - name: unselective
      expression: >-
        variables.alternatives.filter(a, a.it.deviceClassName == 'sublet' &&
          !a.it.?selectors.orValue([]).exists(s, s.cel.expression == variables.selector))
    - {name: path, expression: "'/spec/devices/requests/' + string(variables.at) + '/'"}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.unselective.filter(a, !has(a.it.selectors)).map(a,
            JSONPatch{op: 'add', path: variables.path + a.path + '/selectors', value: []}) +
          variables.unselective.map(a, JSONPatch{op: 'add', path: variables.path + a.path + '/selectors/-',
            value: {'cel': {'expression': variables.selector}}}) +
          (has(object.spec.devices.constraints) || variables.alternatives.exists(a, a.it.deviceClassName != 'sublet') ||
            variables.alternatives.all(a, a.it.?count.orValue(1) == 1) ? [] :
            [JSONPatch{op: 'add', path: '/spec/devices/constraints',
              value: [{'requests': dyn([variables.ours.name]), 'distinctAttribute': dyn('sublet/uuid')}]}])
---
{{ include "sublet.binding" (list . "sublet-claims" $api) }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-claims
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- $shared }}
    - {name: ns, expression: "namespaceObject.metadata.?annotations.orValue({})"}
    - name: requests # each a list of alternatives
      expression: >-
        dyn(object).spec.devices.requests.map(r, (has(r.exactly) ? [r.exactly] : r.firstAvailable).filter(s,
          s.deviceClassName == 'sublet')).filter(alternatives, size(alternatives) > 0)
    - {name: amounts, expression: "variables.requests[0].map(s, s.?capacity.?requests.orValue({}))"}
    # The claims of annotated Pods have their limits on the Pod.
    - name: computeLimits
      expression: variables.parameters.filter(p, has(p.computeLimit)).map(p, string(p.computeLimit))
  validations:
    - expression: size(variables.requests) == 1
      message: a claim has one request for sublet; give it a count for several GPUs
    - expression: >-
        variables.parameters.all(p, p.all(key,
          key in ['limit', 'computeLimit', 'urgent', 'mode', 'onReclaim', 'smLimit', 'apiVersion', 'kind']))
      message: the parameters of sublet are limit, computeLimit, urgent, mode, onReclaim and smLimit
    - expression: variables.amounts.all(amounts, amounts.all(key, key in ['memory', 'compute']))
      message: the capacities of sublet are memory and compute
    {{- range list "max-limit" "max-request" }}
    - expression: >-
        !('sublet/{{ . }}' in variables.ns) || variables.amounts.all(amounts, 'memory' in amounts &&
          !quantity(amounts.memory).isGreaterThan(quantity(variables.ns['sublet/{{ . }}'])))
      reason: Forbidden
      messageExpression: >-
        'memory must be named, and within the sublet/{{ . }} of this namespace, ' + variables.ns['sublet/{{ . }}']
    {{- end }}
    - expression: >-
        !('sublet/max-limit' in variables.ns) || variables.parameters.all(p, !has(p.limit) ||
          isQuantity(string(p.limit)) && !quantity(string(p.limit)).isGreaterThan(quantity(variables.ns['sublet/max-limit'])))
      reason: Forbidden
      messageExpression: >-
        'limit must be within the sublet/max-limit of this namespace, ' + variables.ns['sublet/max-limit']
    - expression: >-
        !('sublet/max-compute-request' in variables.ns) || variables.amounts.all(amounts,
          !quantity(amounts.?compute.orValue('0')).isGreaterThan(quantity(variables.ns['sublet/max-compute-request'])))
      reason: Forbidden
      messageExpression: >-
        'compute must be within the sublet/max-compute-request of this namespace, ' + variables.ns['sublet/max-compute-request']
    - expression: >-
        !('sublet/max-compute-limit' in variables.ns) || (size(variables.computeLimits) > 0 ?
          variables.computeLimits.all(text, text.matches('^[0-9]{1,3}$') && int(text) <= int(variables.ns['sublet/max-compute-limit'])) :
          variables.parameters.exists(p, p.?kind.orValue('') == 'FromAnnotations'))
      reason: Forbidden
      messageExpression: >-
        'computeLimit must be named, and within the sublet/max-compute-limit of this namespace, ' + variables.ns['sublet/max-compute-limit']
---
{{ include "sublet.binding" (list . "sublet-claims") }}
{{- end }}
