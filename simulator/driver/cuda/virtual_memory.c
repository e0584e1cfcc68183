/* Virtual memory management. Physical memory lives while it has a handle or a mapping. */
#include "mappings.h"
#include "shared_files.h"

#define MAX_RESERVATION (UINT64_C(1) << 46)

static bool is_whole_pages(uint64_t size) { return size && size % PAGE == 0; }

bool is_handle(struct physical *physical) {
    return IS_A(PHYSICAL, physical) && physical->handles;
}

struct physical *new_physical(const struct allocation_properties *properties, CUdevice device,
                              uint64_t size, struct contents contents) {
    struct physical *physical = new_object(PHYSICAL, 0, sizeof *physical);
    physical->properties = *properties;
    physical->device = device;
    physical->size = size;
    physical->buffer_id = new_buffer_id();
    physical->handles = 1;
    physical->contents = contents;
    return physical;
}

static void free_if_unused(struct physical *physical) {
    if (physical->handles || physical->mappings) return;
    if (!physical->is_imported)
        refund_when_unshared(physical->contents.file, physical->device, physical->size);
    drop_contents(&physical->contents);
    delete_object(physical);
}

DRIVER_API(cuMemGetAllocationGranularity, , 10020, size_t *granularity,
           const struct memory_properties *properties, UNUSED int option) {
    BEGIN_CALL();
    REQUIRE(granularity && properties, INVALID_VALUE);
    *granularity = PAGE;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemAddressReserve, , 10020, CUdeviceptr *address, size_t size, size_t alignment,
           UNUSED CUdeviceptr hint, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(address && is_whole_pages(size) && !flags, INVALID_VALUE);
    REQUIRE(larger(size, alignment) <= MAX_RESERVATION, OUT_OF_MEMORY);
    *address = new_address(size, larger(alignment, PAGE));
    new_reservation(*address, size);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemAddressFree, , 10020, CUdeviceptr address, size_t size) {
    BEGIN_CALL();
    struct mapping *reservation = reservation_at(address);
    REQUIRE(reservation && reservation->start == address, INVALID_VALUE);
    REQUIRE(reservation->size == size, INVALID_VALUE);
    delete_reservation(reservation);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemCreate, , 10020, struct physical **handle, size_t size,
           const struct allocation_properties *properties, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(handle && properties && is_whole_pages(size) && !flags, INVALID_VALUE);
    CUdevice device;
    TRY(device_at(properties->memory.location, &device));
    TRY(charge(device, size));
    *handle = new_physical(properties, device, size, fresh_contents(size));
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemRelease, , 10020, struct physical *physical) {
    BEGIN_CALL();
    REQUIRE(is_handle(physical), INVALID_VALUE);
    physical->handles--;
    free_if_unused(physical);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemMap, , 10020, CUdeviceptr address, size_t size, size_t offset,
           struct physical *physical, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(is_handle(physical) && !offset && !flags, INVALID_VALUE);
    REQUIRE(is_whole_pages(address) && is_whole_pages(size), INVALID_VALUE);
    REQUIRE(size <= physical->size, INVALID_VALUE);
    struct mapping *mapping = new_mapping(address, size, BY_MEM_MAP, physical->device);
    REQUIRE(mapping, INVALID_VALUE);
    mapping->physical = physical;
    mapping->buffer_id = physical->buffer_id;
    mapping->contents = &physical->contents;
    physical->mappings++;
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(CUdeviceptr address, uint64_t size) {
    uint64_t covered = 0;
    for (struct mapping *mapping; covered < size; covered += mapping->size) {
        mapping = mapping_at(address + covered);
        if (!mapping || !mapping->physical || mapping->start != address + covered) return false;
    }
    return size && covered == size;
}

/* It waits for nothing, so work that still uses the range faults. */
DRIVER_API(cuMemUnmap, , 10020, CUdeviceptr address, size_t size) {
    BEGIN_CALL();
    REQUIRE(is_whole_mappings(address, size), INVALID_VALUE);
    for (CUdeviceptr end = address + size; address < end;) {
        struct mapping *mapping = mapping_at(address);
        address += mapping->size;
        mapping->physical->mappings--;
        free_if_unused(mapping->physical);
        delete_mapping(mapping);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemSetAccess, , 10020, CUdeviceptr address, size_t size, const struct access *accesses,
           size_t count) {
    BEGIN_CALL();
    REQUIRE(accesses && count && is_whole_mappings(address, size), INVALID_VALUE);
    for (const struct access *access = accesses; access < accesses + count; access++) {
        enum right right = access->right;
        REQUIRE(is_right(right), INVALID_VALUE);
        CUdevice device;
        TRY(device_at(access->location, &device));
        if (device == HOST) continue;
        for (CUdeviceptr at = address; at < address + size; at += mapping_at(at)->size)
            set_right(mapping_at(at), device, right);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemRetainAllocationHandle, , 11000, struct physical **handle, CUdeviceptr address) {
    BEGIN_CALL();
    struct mapping *mapping = mapping_at(address);
    REQUIRE(handle && mapping && mapping->physical, INVALID_VALUE);
    *handle = mapping->physical;
    mapping->physical->handles++;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemGetAllocationPropertiesFromHandle, , 10020,
           struct allocation_properties *properties, struct physical *physical) {
    BEGIN_CALL();
    REQUIRE(properties && is_handle(physical), INVALID_VALUE);
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

/* For tests: no real driver has it. It answers even while the process is checkpointed. */
EXPORTED size_t simulatedBytesOnHost(CUdeviceptr address, size_t size) {
    lock_calls();
    uint64_t found = bytes_created_on_host(address, address + smaller(size, UINT64_MAX - address));
    unlock_calls();
    return found;
}
