/* Virtual memory management. Physical memory lives while it has a handle or a mapping. */
#include "driver.h"

#define MAX_RESERVATION (UINT64_C(1) << 46)

struct physical {
    struct object object;
    CUdevice device;
    uint64_t size;
    int handles, mappings;
};

/* A reservation or a mapping. */
struct range {
    struct object object;
    uint64_t size;
    struct physical *physical;
};

static bool is_whole_pages(uint64_t size) { return size && size % PAGE == 0; }

static bool is_handle(struct physical *physical) {
    return IS_A(PHYSICAL, physical) && physical->handles;
}

static void free_if_unused(struct physical *physical) {
    if (physical->handles || physical->mappings) return;
    refund(physical->device, physical->size);
    delete_object(physical);
}

static bool contains(void *object, void *address) {
    struct range *range = object;
    return *(CUdeviceptr *)address - range->object.key < range->size;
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
    struct range *reservation = new_object(RESERVATION, *address, sizeof *reservation);
    reservation->size = size;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemAddressFree, , 10020, CUdeviceptr address, size_t size) {
    BEGIN_CALL();
    struct range *reservation = find_object(RESERVATION, address);
    REQUIRE(reservation && reservation->size == size, INVALID_VALUE);
    delete_object(reservation);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemCreate, , 10020, struct physical **handle, size_t size,
           const struct memory_properties *properties, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(handle && properties && is_whole_pages(size) && !flags, INVALID_VALUE);
    CUdevice device;
    TRY(device_at(properties->location, &device));
    TRY(charge(device, size));
    struct physical *physical = *handle = new_object(PHYSICAL, 0, sizeof *physical);
    physical->device = device;
    physical->size = size;
    physical->handles = 1;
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
    REQUIRE(size <= physical->size && !find_object(MAPPING, address), INVALID_VALUE);
    struct range *mapping = new_object(MAPPING, address, sizeof *mapping);
    mapping->size = size;
    mapping->physical = physical;
    physical->mappings++;
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(CUdeviceptr address, uint64_t size) {
    uint64_t covered = 0;
    for (struct range *mapping; covered < size; covered += mapping->size)
        if (!(mapping = find_object(MAPPING, address + covered))) return false;
    return size && covered == size;
}

DRIVER_API(cuMemUnmap, , 10020, CUdeviceptr address, size_t size) {
    BEGIN_CALL();
    REQUIRE(is_whole_mappings(address, size), INVALID_VALUE);
    for (CUdeviceptr end = address + size; address < end;) {
        struct range *mapping = find_object(MAPPING, address);
        address += mapping->size;
        mapping->physical->mappings--;
        free_if_unused(mapping->physical);
        delete_object(mapping);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemSetAccess, , 10020, CUdeviceptr address, size_t size, const void *access,
           size_t count) {
    BEGIN_CALL();
    REQUIRE(access && count && is_whole_mappings(address, size), INVALID_VALUE);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemRetainAllocationHandle, , 11000, struct physical **handle, CUdeviceptr address) {
    BEGIN_CALL();
    struct range *mapping = find_object(MAPPING, address);
    if (!mapping) mapping = search_objects(MAPPING, contains, &address);
    REQUIRE(handle && mapping, INVALID_VALUE);
    *handle = mapping->physical;
    mapping->physical->handles++;
    return CUDA_SUCCESS;
}
