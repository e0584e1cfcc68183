{{/* CEL that the policies on Pods share. It reads annotations as sublet_statemachine does. */}}

{{/* True of an annotation `key` that asks for a fraction. */}}
{{- define "sublet.isSizeKey" -}}
(key in ['gpu-fraction', 'gpu-memory'] || key.startsWith({{ toJson .Values.options.annotationPrefix }}) && (key.endsWith('.gpu-memory.request') || key.endsWith('.gpu-memory.limit')))
{{- end }}

{{- define "sublet.hasFraction" -}}
- name: has-a-fraction
  expression: >-
    object.metadata.?annotations.orValue({}).exists(key, {{ include "sublet.isSizeKey" . }})
{{- end }}

{{/* `asks` has an entry for each fractional container, in which '' means not given. */}}
{{- define "sublet.podVariables" -}}
- {name: prefix, expression: {{ toJson .Values.options.annotationPrefix | squote }}}
- {name: pod, expression: "object.metadata.?annotations.orValue({})"}
- {name: ns, expression: "namespaceObject.metadata.?annotations.orValue({})"}
- name: names
  expression: >-
    object.spec.containers.map(c, string(c.name)) +
    object.spec.?initContainers.orValue([]).map(c, string(c.name))
- name: target # of KAI's short keys
  expression: >-
    !('gpu-fraction' in variables.pod || 'gpu-memory' in variables.pod) ? '' :
    string(variables.pod[?'gpu-fraction-container-name'].orValue((variables.names.filter(name,
      variables.pod.exists(key, key.startsWith(variables.prefix + name + '.'))) + variables.names)[0]))
- name: written
  expression: >-
    variables.names.map(name, {
      'name': name,
      'request': string(variables.pod[?(variables.prefix + name + '.gpu-memory.request')].orValue('')),
      'limit': string(variables.pod[?(variables.prefix + name + '.gpu-memory.limit')].orValue('')),
      'mode': string(variables.pod[?(variables.prefix + name + '.gpu-compute.mode')].orValue('time-slicing')).trim()})
- name: asks
  expression: >-
    variables.written.filter(w, w.request != '' || w.limit != '' || w.name == variables.target).map(w,
      w.request == '' && w.name == variables.target ? {
        'name': w.name,
        'mode': w.mode,
        'portion': string(variables.pod[?'gpu-fraction'].orValue('')),
        'request': 'gpu-fraction' in variables.pod ? '' : string(variables.pod['gpu-memory']) + 'Mi',
        'limit': w.limit != '' ? w.limit : string(variables.pod[?'gpu-memory.limit'].orValue(''))
      } : {
        'name': w.name,
        'mode': w.mode,
        'portion': '',
        'request': w.request != '' ? w.request : w.limit,
        'limit': w.limit
      })
- {name: gpus, expression: "string(variables.pod[?'gpu-fraction-num-devices'].orValue('1'))"}
- name: compute
  expression: string(variables.pod[?'sublet/compute-request'].orValue('0')).replace('%', '').trim()
- name: urgent
  expression: string(variables.pod[?'sublet/urgent'].orValue('false')).trim().lowerAscii()
{{- end }}

{{/* What keeps a Pod from getting its claims. Its node finds any other bad value. */}}
{{- define "sublet.faults" -}}
- name: faults
  expression: >-
    variables.asks.filter(a, a.portion == '' && !(isQuantity(a.request) &&
        quantity(a.request).compareTo(quantity('1Mi')) >= 0 && quantity(a.request).isLessThan(quantity('1Pi')))).map(a,
      'the GPU memory of container ' + a.name + ' is no size of 1Mi or more: write one such as 6Gi') +
    variables.asks.filter(a, a.portion != '' && !a.portion.matches('^(0?[.][0-9]{0,5}[1-9][0-9]*|1([.]0*)?)$')).map(a,
      'gpu-fraction is no portion of a GPU: write one such as "0.5"') +
    variables.asks.filter(a, a.limit != '' && !isQuantity(a.limit)).map(a,
      'the GPU memory limit of container ' + a.name + ' is no size: write one such as 6Gi') +
    variables.asks.filter(a, isQuantity(a.request) && isQuantity(a.limit) &&
        quantity(a.request).isGreaterThan(quantity(a.limit))).map(a,
      'the GPU memory request of container ' + a.name + ' is above its limit') +
    variables.asks.filter(a, !(a.mode in ['time-slicing', 'sm-sharing'])).map(a,
      'the compute mode of container ' + a.name + ' is neither time-slicing nor sm-sharing') +
    (variables.target == '' || variables.target in variables.names ? [] :
      ['gpu-fraction-container-name names no container of this Pod']) +
    (variables.gpus.matches('^([1-9]|[12][0-9]|3[0-2])$') ? [] :
      ['gpu-fraction-num-devices is no whole number from 1 to 32']) +
    (variables.compute.matches('^0*([1-9]?[0-9]|100)$') ? [] :
      ['sublet/compute-request is no whole percent from 0 to 100']) +
    (variables.urgent == 'false' || variables.urgent == 'true' && !variables.compute.matches('^0*$') ? [] :
      ['sublet/urgent must be "false", or "true" together with a sublet/compute-request'])
{{- end }}

{{/* The arguments are the root context, a policy's name and, if it mutates, its API version. */}}
{{- define "sublet.binding" -}}
{{- $mutating := last . | hasPrefix "admissionregistration" -}}
apiVersion: {{ ternary (last .) "admissionregistration.k8s.io/v1" $mutating }}
kind: {{ ternary "Mutating" "Validating" $mutating }}AdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "sublet.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  {{- if not $mutating }}
  validationActions: [Deny]
  {{- end }}
{{- end }}

{{/* Empty where the cluster has no MutatingAdmissionPolicy. */}}
{{- define "sublet.mutatingApi" -}}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end -}}
{{- end }}
