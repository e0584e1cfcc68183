/* Memory is counted and never backed, so a copy moves nothing. */
#include "driver.h"

DRIVER_API(cuMemcpyDtoDAsync, _v2, 3020, CUdeviceptr to, CUdeviceptr from, size_t size,
           void *stream) {
    (void)size, (void)stream;
    BEGIN_CALL();
    REQUIRE(to && from, INVALID_VALUE);
    return CUDA_SUCCESS;
}
