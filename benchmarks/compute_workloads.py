# ruff: noqa: F821
"""PyTorch's work in place of made-up kernels, for a worker that has loaded turns.py."""


def prepare_pytorch(kind, how, path):
    global batch, batch_seconds, batch_stream
    sys.path[:0] = path
    from pytorch_workloads import workloads

    step = workloads(kind)[{"graph": "graphs", "eager": "eager"}[how]]
    batch, batch_stream = lambda: bool(step()), None
    batch_seconds = seconds_of(lambda _: batch(), 1, on=None)


def prepare_pytorch_service(how, path):
    """Several passes for each request, so that it is not bound by one launch's latency."""
    global batch, batch_seconds
    prepare_pytorch("inference", how, path)
    one_pass, passes = batch, max(1, round(0.0015 / batch_seconds))
    batch = lambda: any(one_pass() for _ in range(passes))  # noqa: E731
    batch_seconds = seconds_of(lambda _: batch(), 1, on=None)
