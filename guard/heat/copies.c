/* Unlike a kernel, a copy or a fill says how far it reaches. */
#include "heat/marks.h"
#include "loading/drivers.h"

static CUresult touched(CUresult result, uint64_t to, uint64_t from, size_t size) {
    if (result != CUDA_SUCCESS) return result;
    heat_mark(NULL, to, size);
    heat_mark(NULL, from, size);
    return result;
}

#define COPIES(name, To, From)                                                                     \
    CUresult name(To to, From from, size_t size) {                                                 \
        return touched(real()->name(to, from, size), (uint64_t)to, (uint64_t)from, size);          \
    }
#define COPIES_LATER(name, To, From)                                                               \
    CUresult name(To to, From from, size_t size, CUstream stream) {                                \
        return touched(real()->name(to, from, size, stream), (uint64_t)to, (uint64_t)from, size);  \
    }
#define FILLS(name, Value)                                                                         \
    CUresult name(CUdeviceptr to, Value value, size_t count) {                                     \
        return touched(real()->name(to, value, count), to, 0, count * sizeof value);               \
    }
#define FILLS_LATER(name, Value)                                                                   \
    CUresult name(CUdeviceptr to, Value value, size_t count, CUstream stream) {                    \
        return touched(real()->name(to, value, count, stream), to, 0, count * sizeof value);       \
    }

/* clang-format off */
WITH_PTDS(COPIES, cuMemcpy, CUdeviceptr, CUdeviceptr)
WITH_PTDS(COPIES, cuMemcpyDtoD_v2, CUdeviceptr, CUdeviceptr)
WITH_PTDS(COPIES, cuMemcpyHtoD_v2, CUdeviceptr, const void *)
WITH_PTDS(COPIES, cuMemcpyDtoH_v2, void *, CUdeviceptr)
WITH_PTSZ(COPIES_LATER, cuMemcpyAsync, CUdeviceptr, CUdeviceptr)
WITH_PTSZ(COPIES_LATER, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr)
WITH_PTSZ(COPIES_LATER, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *)
WITH_PTSZ(COPIES_LATER, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr)
WITH_PTDS(FILLS, cuMemsetD8_v2, unsigned char)
WITH_PTDS(FILLS, cuMemsetD32_v2, unsigned)
WITH_PTSZ(FILLS_LATER, cuMemsetD8Async, unsigned char)
WITH_PTSZ(FILLS_LATER, cuMemsetD32Async, unsigned)
/* clang-format on */
