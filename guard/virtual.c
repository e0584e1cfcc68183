/* Virtual-memory allocations. One lives until its handle is released and its last mapping is gone:
 * llama.cpp, for one, releases the handle as soon as it has mapped it. */
#include "ledger.h"
#include "records.h"

CUresult cuMemCreate(CUhandle *handle, size_t size, const struct placement *placement,
                     unsigned long long flags) {
    struct attempt attempt = {
        .gpu = gpu_of_placement(placement), .kind = ALLOCATED, .bytes = round_up(size, 1)};
    while (attempt_next(&attempt))
        attempt.result = cuda()->cuMemCreate(handle, size, placement, flags);
    return records_keep(&attempt, HANDLES, handle, 0);
}

static void drop_reference(CUhandle handle) {
    struct record *record = records_find(HANDLES, handle);
    if (!record || --record->references) return;
    ledger_release(record->gpu, ALLOCATED, record->bytes);
    records_remove(record);
}

/* The lock spans each driver call below, since the driver reuses handles and addresses at once. */

CUresult cuMemRelease(CUhandle handle) {
    records_lock();
    bool counted = records_find(HANDLES, handle) && ledger_begin();
    CUresult result = cuda()->cuMemRelease(handle);
    if (result == CUDA_SUCCESS) drop_reference(handle);
    if (counted) ledger_end();
    records_unlock();
    return result;
}

CUresult cuMemRetainAllocationHandle(CUhandle *handle, void *address) {
    records_lock();
    CUresult result = cuda()->cuMemRetainAllocationHandle(handle, address);
    struct record *record = result == CUDA_SUCCESS ? records_find(HANDLES, *handle) : NULL;
    if (record) record->references++;
    records_unlock();
    return result;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUhandle handle,
                  unsigned long long flags) {
    records_lock();
    CUresult result = cuda()->cuMemMap(address, size, offset, handle, flags);
    struct record mapping = {.key = address, .space = MAPPINGS, .bytes = size, .owner = handle};
    if (result == CUDA_SUCCESS && records_add(mapping)) {
        struct record *record = records_find(HANDLES, handle);
        if (record) record->references++;
    }
    records_unlock();
    return result;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    records_lock();
    bool counted = tenant.ledger && ledger_begin();
    CUresult result = cuda()->cuMemUnmap(address, size);
    for (CUdeviceptr next = address; result == CUDA_SUCCESS && next < address + size;) {
        struct record *mapping = records_find(MAPPINGS, next);
        next += mapping ? mapping->bytes : PAGE;
        if (!mapping) continue;
        CUhandle handle = mapping->owner;
        records_remove(mapping);
        drop_reference(handle);
    }
    if (counted) ledger_end();
    records_unlock();
    return result;
}
