#include "heat/marks.h"

#include <string.h>

#include "moving/atlas.h"

/* Reading arguments costs about as much as a tenth of a launch, so most launches are passed over.
 * Each tick reads the first few of every kernel, and some of the rest at random. */
enum { FIRST_LAUNCHES = 16, RANDOM_LAUNCHES = 512, KERNEL_BITS = 10 };

/* Threads may lose each other's counts, which only shifts the sample. */
#define READ(cell) atomic_load_explicit(&(cell), memory_order_relaxed)
#define WRITE(cell, value) atomic_store_explicit(&(cell), value, memory_order_relaxed)

_Atomic uint32_t heat_clock = 1;
static _Atomic bool has_worked;
static _Atomic uint32_t launches, one_in = 1;
static _Atomic uint8_t launches_of[1 << KERNEL_BITS];

void heat_tick(void) {
    if (!atomic_exchange(&has_worked, false)) return;
    heat_clock++;
    one_in = atomic_exchange(&launches, 0) / RANDOM_LAUNCHES + 1;
    for (size_t i = 0; i < sizeof launches_of; i++) WRITE(launches_of[i], 0);
}

static uint64_t scrambled(uint64_t number) {
    number *= 0x9E3779B97F4A7C15;
    return (number ^ number >> 32) * 0x9E3779B97F4A7C15;
}

static bool is_sampled(CUfunction function) {
    uint32_t count = READ(launches);
    WRITE(launches, count + 1);
    _Atomic uint8_t *own = &launches_of[scrambled((uintptr_t)function) >> (64 - KERNEL_BITS)];
    if (READ(*own) < FIRST_LAUNCHES) {
        WRITE(*own, READ(*own) + 1);
        return true;
    }
    uint32_t rarity = READ(one_in) + count / (8 * RANDOM_LAUNCHES);
    return (scrambled(count + ((uint64_t)READ(heat_clock) << 32)) >> 32) * rarity >> 32 == 0;
}

void heat_mark(void *data, uint64_t address, uint64_t size) {
    (void)data;
    uint32_t now = READ(heat_clock);
    if (!READ(has_worked)) WRITE(has_worked, true);
    struct atlas_page *page;
    for (uint64_t at = address / PAGE * PAGE; at < address + size && (page = atlas_page(at));
         at += PAGE)
        WRITE(page->touched_at, now);
}

/* Padding in an argument may be uninitialized, and anything in it may look like a pointer. */
static void scan(const char *bytes, size_t size, toucher *touch, void *data) {
    for (uint64_t word; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        if (atlas_page(word)) touch(data, word, 1);
    }
}

static void scan_buffer(void **extra, toucher *touch, void *data) {
    const char *buffer = NULL;
    const size_t *size = NULL;
    for (; *extra; extra += 2) {
        if ((uintptr_t)*extra == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = extra[1];
        if ((uintptr_t)*extra == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = extra[1];
    }
    if (buffer && size) scan(buffer, *size, touch, data);
}

/* The handle may be a function's or a kernel's, and only the driver can tell. */
void kernel_touches(const struct kernel_call *call, toucher *touch, void *data) {
    if (call->extra) scan_buffer(call->extra, touch, data);
    if (!call->arguments) return;
    size_t offset, size;
    CUresult (*describe)(CUfunction, size_t, size_t *, size_t *) = real()->cuKernelGetParamInfo;
    if (describe(call->function, 0, &offset, &size) != CUDA_SUCCESS)
        describe = real()->cuFuncGetParamInfo;
    for (size_t i = 0; describe(call->function, i, &offset, &size) == CUDA_SUCCESS; i++)
        scan(call->arguments[i], size, touch, data);
}

void heat_sample(CUfunction function, void **arguments, void **extra) {
    if (is_sampled(function))
        kernel_touches(&(struct kernel_call){function, .arguments = arguments, .extra = extra},
                       heat_mark, NULL);
}
