from sublet_simulator import faults


def test_nvml_hangs_until_lifted(node):
    watcher = node.program()
    watcher.memory(0)
    faults.hang_nvml(node.directory)
    watcher.send("memory(0)['used']")
    assert watcher.is_blocked()
    faults.hang_nvml(node.directory, False)
    assert watcher.receive() == 0


def test_an_unloaded_driver_a_lost_gpu_and_mig(node, fails):
    watcher = node.program()
    faults.unload_driver(node.directory)
    with fails(9):
        watcher.memory(0)
    faults.clear(node.directory)
    faults.lose_gpu(node.directory, 1)
    faults.enable_mig(node.directory, 0)
    with fails(15):
        watcher.memory(1)
    assert watcher.evaluate("pynvml.nvmlDeviceGetMigMode(gpu(0))") == [1, 1]
    faults.lose_gpu(node.directory, 1, False)
    assert watcher.evaluate("pynvml.nvmlDeviceGetMigMode(gpu(1))") == [0, 0]


def test_a_dead_process_lingers_for_the_delay(node, eventually):
    holder, watcher = node.program().open_context(), node.program()
    faults.delay_exits(node.directory, 0.5)
    holder.kill()
    assert watcher.mib_by_pid() == {holder.pid: 102}
    eventually(lambda: watcher.mib_by_pid() == {})
