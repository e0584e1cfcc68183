# Just enough for KAI's dependency check. Helm never replaces or deletes what is in crds/, so one
# left by NVIDIA's operator stays as it is.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpufractioningconfigs.gpu-fractioning.kai.scheduler
spec:
  group: gpu-fractioning.kai.scheduler
  scope: Cluster
  names:
    kind: GpuFractioningConfig
    plural: gpufractioningconfigs
    singular: gpufractioningconfig
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
