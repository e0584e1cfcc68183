/* Pinned host memory: real bytes, which queued work reaches at the address that the CPU uses. */
#include <sys/mman.h>

#include "mappings.h"
#include "queue.h"

static CUresult pin(void *memory, size_t size, enum mapper mapper, struct context *context) {
    struct mapping *mapping = new_mapping((CUdeviceptr)memory, size, mapper, HOST);
    REQUIRE(mapping, HOST_MEMORY_ALREADY_REGISTERED);
    mapping->own_contents.host_memory = memory;
    mapping->context = context;
    grant_usual_rights(mapping);
    return CUDA_SUCCESS;
}

/* Waits for the work that may use the memory. */
static CUresult unpin(void *memory, enum mapper mapper) {
    struct context *context;
    TRY(current_context(&context));
    wait_until_clear(after_all_of(context));
    struct mapping *mapping = mapping_at((CUdeviceptr)memory);
    if (!mapping || mapping->start != (CUdeviceptr)memory || mapping->mapper != mapper)
        return mapper == BY_HOST_ALLOC ? CUDA_ERROR_INVALID_VALUE
                                       : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    if (mapper == BY_HOST_ALLOC) munmap(memory, mapping->size);
    delete_mapping(mapping);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemHostAlloc, , 2020, void **out, size_t size, UNUSED unsigned flags) {
    BEGIN_CALL();
    REQUIRE(out && size, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED, OUT_OF_MEMORY);
    CUresult result = pin(memory, size, BY_HOST_ALLOC, context);
    if (result) munmap(memory, size);
    else *out = memory;
    return result;
}

DRIVER_API(cuMemAllocHost, _v2, 3020, void **out, size_t size) {
    return cuMemHostAlloc(out, size, 0);
}

DRIVER_API(cuMemFreeHost, , 2000, void *memory) {
    BEGIN_CALL();
    return unpin(memory, BY_HOST_ALLOC);
}

DRIVER_API(cuMemHostRegister, _v2, 6050, void *memory, size_t size, UNUSED unsigned flags) {
    BEGIN_CALL();
    REQUIRE(memory && size, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    return pin(memory, size, BY_HOST_REGISTER, context);
}

DRIVER_API(cuMemHostUnregister, , 4000, void *memory) {
    BEGIN_CALL();
    return unpin(memory, BY_HOST_REGISTER);
}

DRIVER_API(cuMemHostGetDevicePointer, _v2, 3020, CUdeviceptr *address, void *memory,
           unsigned flags) {
    BEGIN_CALL();
    struct mapping *mapping = mapping_at((CUdeviceptr)memory);
    REQUIRE(address && !flags && is_pinned(mapping), INVALID_VALUE);
    *address = (CUdeviceptr)memory;
    return CUDA_SUCCESS;
}
