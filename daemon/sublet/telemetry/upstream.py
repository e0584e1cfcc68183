"""The three gauges of NVIDIA's operator, by Pod and GPU, so that its dashboards keep working."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.telemetry.points import Instrument, Labels, Point
from sublet_statemachine.usage import Holding

USED = Instrument("gpu_fractioning_gpu_memory_used_bytes", "", "GPU memory that the Pod holds")
BUSY = Instrument(
    "gpu_fractioning_gpu_sm_utilization_percent", "", "The Pod's time in kernels; absent under MPS"
)
BUSY_NORMALIZED = Instrument(
    "gpu_fractioning_gpu_sm_utilization_percent_normalized",
    "",
    "The same, divided by the Pod's limits as a portion of the GPU",
)


def points(
    gpu: ManagedGpu,
    of_gpu: Labels,
    holdings: Mapping[str, Holding],
    busy: Mapping[str, float | None],
) -> Iterator[Point]:
    pods: defaultdict[tuple[str, str, str], list[Tenant]] = defaultdict(list)
    for tenant in gpu.tenants.values():
        if container := tenant.container:
            pods[container.namespace, container.pod, container.pod_uid].append(tenant)
    for (namespace, pod, uid), tenants in pods.items():
        labels = {"namespace": namespace, "pod": pod, "pod_uuid": uid} | of_gpu
        if sizes := [holdings[tenant.id].used for tenant in tenants if tenant.id in holdings]:
            yield Point(USED, labels, sum(sizes))
        if percents := [known for tenant in tenants if (known := busy[tenant.id]) is not None]:
            percent = min(100, sum(percents))
            portion = sum(tenant.shares[gpu.uuid].limit for tenant in tenants) / gpu.spec.total
            yield Point(BUSY, labels, percent)
            yield Point(BUSY_NORMALIZED, labels, min(100, percent / portion))
