"""Functions for worker.py to load, on the driver of moody_driver.c."""

# ruff: noqa: F821
WAITS, IS_WAITING, PASSES, FAILURES = range(4)


def mood(name):
    return (c_int * 4).in_dll(cuda, f"mood_of_{name}")


def fail(name, times, after=0):
    mood(name)[PASSES:] = after, times


def catch(name):
    """Whichever thread makes that call next waits in it."""
    mood(name)[WAITS] = 1


def let_go(name):
    mood(name)[WAITS] = 0


def get_stuck(name, expression):
    """Has another thread evaluate that, and wait in its first call of that function."""
    global stuck
    catch(name)
    stuck = threading.Thread(target=lambda: cuda.cuCtxSetCurrent(context) or eval(expression))
    stuck.start()


def is_stuck(name):
    return bool(mood(name)[IS_WAITING])


def go_on(name):
    let_go(name)
    stuck.join()


def release_alone():
    handle = c_uint64()
    check(cuda.cuMemCreate(byref(handle), c_size_t(2 * MIB), placement(), c_uint64()))
    check(cuda.cuMemRelease(handle))


def destroy_a_pool():
    handle = c_void_p()
    check(cuda.cuMemPoolCreate(byref(handle), placement()) or cuda.cuMemPoolDestroy(handle))
