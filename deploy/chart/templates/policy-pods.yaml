{{- $api := include "sublet.mutatingApi" . }}
{{- $isDra := include "sublet.isDra" . }}
{{- if and $api (or $isDra (include "sublet.checksTerms" .)) }}
# Fills in the namespace's defaults. For the stock scheduler it then turns annotations into claims.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: sublet-pods
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    {{- include "sublet.hasFraction" . | nindent 4 }}
  variables:
    {{- include "sublet.podVariables" . | nindent 4 }}
    {{- if $isDra }}
    {{- include "sublet.faults" . | nindent 4 }}
    - name: containers
      expression: >-
        object.spec.containers.transformList(i, c, {'name': string(c.name),
          'path': '/spec/containers/' + string(i), 'has': string(c.?resources.?claims.hasValue())}) +
        object.spec.?initContainers.orValue([]).transformList(i, c, {'name': string(c.name),
          'path': '/spec/initContainers/' + string(i), 'has': string(c.?resources.?claims.hasValue())})
    # A Pod that names its node passes the scheduler by, and a copy of a Pod has its claims already.
    - name: claims
      expression: >-
        size(variables.faults) > 0 || has(object.spec.nodeName) ? [] : variables.asks.map(a, {
          'container': a.name,
          'name': size(a.name) > 56 ? 'sublet-' + string(variables.names.indexOf(a.name)) : 'sublet-' + a.name,
          'template': 'sublet-' + (a.portion != '' ?
              string(int(double(a.portion) * 1000000.0 + 0.5)) + 'ppm' :
              string(int((quantity(a.request).asApproximateFloat() + 1048575.0) / 1048576.0)) + 'mi') +
            '-x' + variables.gpus + '-c' + string(int(variables.compute)) + '-' + a.mode +
            (variables.urgent == 'true' ? '-urgent' : '')
        }).filter(claim, !object.spec.?resourceClaims.orValue([]).exists(c, c.name == claim.name))
    {{- end }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [['on-reclaim', 'default-on-reclaim'], ['compute-request', 'default-compute-request'],
           ['compute-limit', 'max-compute-limit'], ['compute-limit', 'default-compute-limit']].filter(pair,
            !('sublet/' + pair[0] in variables.pod) && 'sublet/' + pair[1] in variables.ns).map(pair,
            JSONPatch{op: 'add', path: '/metadata/annotations/sublet~1' + pair[0],
              value: variables.ns['sublet/' + pair[1]]}) +
          variables.written.filter(w, 'sublet/default-limit' in variables.ns && w.limit == '' &&
            w.name != variables.target && isQuantity(w.request) &&
            quantity(w.request).isLessThan(quantity(variables.ns['sublet/default-limit']))).map(w,
            JSONPatch{op: 'add', value: variables.ns['sublet/default-limit'],
              path: '/metadata/annotations/' + jsonpatch.escapeKey(variables.prefix + w.name + '.gpu-memory.limit')})
    {{- if $isDra }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.claims) == 0 ? [] :
          (has(object.spec.resourceClaims) ? [] : [JSONPatch{op: 'add', path: '/spec/resourceClaims', value: []}]) +
          {{- with include "sublet.runtimeClass" . }}
          (has(object.spec.runtimeClassName) ? [] :
            [JSONPatch{op: 'add', path: '/spec/runtimeClassName', value: {{ toJson . }}}]) +
          {{- end }}
          variables.containers.filter(c, c.has == 'false' && variables.claims.exists(claim, claim.container == c.name)).map(c,
            JSONPatch{op: 'add', path: c.path + '/resources/claims', value: []}) +
          variables.claims.map(claim, JSONPatch{op: 'add', path: '/spec/resourceClaims/-',
            value: {'name': claim.name, 'resourceClaimTemplateName': claim.template}}) +
          variables.claims.map(claim, JSONPatch{op: 'add', value: {'name': claim.name},
            path: variables.containers.filter(c, c.name == claim.container)[0].path + '/resources/claims/-'})
    {{- end }}
---
{{ include "sublet.binding" (list . "sublet-pods" $api) }}
{{- end }}
{{- if and $isDra (not .Values.options.failOpen) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-values
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    {{- include "sublet.hasFraction" . | nindent 4 }}
  variables:
    {{- include "sublet.podVariables" . | nindent 4 }}
    {{- include "sublet.faults" . | nindent 4 }}
  validations:
    - expression: size(variables.faults) == 0
      messageExpression: variables.faults.join('; ')
    - expression: >-
        variables.asks.all(a, (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          c.name == a.name && c.?resources.?claims.hasValue()))
      message: >-
        this Pod got no ResourceClaim for its GPU fraction: it must not set nodeName, and the cluster
        needs MutatingAdmissionPolicy, as from Kubernetes 1.36
---
{{ include "sublet.binding" (list . "sublet-values") }}
{{- end }}
