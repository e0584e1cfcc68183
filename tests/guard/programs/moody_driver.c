/* With the simulated driver's sources, a driver in which a test can make some calls wait or fail.
 * Those sources are compiled with each of these names prefixed by `steady_`. */
#include <stdatomic.h>
#include <unistd.h>

#define MOODY(name)                                                                                \
    __attribute__((visibility("default"))) struct {                                                \
        _Atomic int waits, is_waiting, passes, failures;                                           \
    } mood_of_##name;                                                                              \
    int steady_##name(long, long, long, long, long, long);                                         \
    __attribute__((visibility("default"))) int moody_##name(long, long, long, long, long,          \
                                                            long) __asm__(#name);                  \
    int moody_##name(long a, long b, long c, long d, long e, long f) {                             \
        if (mood_of_##name.waits && !atomic_exchange(&mood_of_##name.is_waiting, 1))               \
            while (mood_of_##name.waits) usleep(1000);                                             \
        if (mood_of_##name.failures && mood_of_##name.passes-- <= 0) {                             \
            mood_of_##name.failures--;                                                             \
            return 999;                                                                            \
        }                                                                                          \
        return steady_##name(a, b, c, d, e, f);                                                    \
    }

MOODY(cuMemCreate)
MOODY(cuMemMap)
MOODY(cuMemUnmap)
MOODY(cuMemRelease)
MOODY(cuMemSetAccess)
MOODY(cuMemPoolTrimTo)
MOODY(cuMemPoolDestroy)
MOODY(cuMemPoolGetAttribute)
