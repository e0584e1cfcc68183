/* Memory is counted and never backed, so a copy moves nothing. */
#include "driver.h"

DRIVER_API(cuMemcpyDtoDAsync, _v2, 3020, CUdeviceptr to, CUdeviceptr from, size_t size,
           void *stream) {
    (void)size, (void)stream;
    BEGIN_CALL();
    REQUIRE(to && from, INVALID_VALUE);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemcpyWithAttributesAsync, , 13020, CUdeviceptr to, CUdeviceptr from, size_t size,
           const void *attributes, CUstream stream) {
    REQUIRE(attributes, INVALID_VALUE);
    return cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

DRIVER_API(cuMemcpyWithAttributesAsync, _ptsz, 13020, CUdeviceptr to, CUdeviceptr from, size_t size,
           const void *attributes, CUstream stream) {
    return cuMemcpyWithAttributesAsync(to, from, size, attributes, per_thread(stream));
}

DRIVER_API(cuMemcpy3DWithAttributesAsync, , 13020, const void *copy, uint64_t flags,
           UNUSED CUstream stream) {
    BEGIN_CALL();
    REQUIRE(copy && !flags, INVALID_VALUE);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemcpy3DWithAttributesAsync, _ptsz, 13020, const void *copy, uint64_t flags,
           CUstream stream) {
    return cuMemcpy3DWithAttributesAsync(copy, flags, per_thread(stream));
}
