#include "gate/latches.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "gate/captures.h"
#include "loading/drivers.h"

enum { WORDS_SIZE = 65536 }; /* a whole page on every machine */

struct words {
    _Atomic uint32_t is_open;
    char rest_of_cache_line[60];
    _Atomic uint32_t is_reached;
};

struct latch {
    CUcontext context;
    int gpu;
    uint64_t number;
    struct words *words;
    struct memory_step steps[3];
    struct latch *next;
};

static struct lock list_lock;
static struct latch *latches;
static uint64_t last_number;
static bool is_shut[MAX_GPUS];

static void forget_latches(void) {
    list_lock = (struct lock){0};
    latches = NULL;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) is_shut[gpu] = false;
}
IN_FORKED_CHILD(forget_latches)

static bool show_to_gpu(struct latch *latch) {
    CUdeviceptr address = 0;
    if (real()->cuCtxPushCurrent_v2(latch->context) != CUDA_SUCCESS) return false;
    int mode = captures_relax();
    if (real()->cuMemHostRegister_v2(latch->words, WORDS_SIZE, CU_MEMHOSTREGISTER_DEVICEMAP) ==
            CUDA_SUCCESS &&
        real()->cuMemHostGetDevicePointer_v2(&address, latch->words, 0) != CUDA_SUCCESS)
        checked(real()->cuMemHostUnregister(latch->words), "unregister host memory");
    captures_restore(mode);
    checked(real()->cuCtxPopCurrent_v2(&latch->context), "restore the current context");
    latch->steps[0] = (struct memory_step){.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                                           .address = address + offsetof(struct words, is_reached),
                                           .value = 1};
    latch->steps[1] = (struct memory_step){.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                           .address = address + offsetof(struct words, is_open),
                                           .value = 1,
                                           .flags = CU_STREAM_WAIT_VALUE_EQ};
    latch->steps[2] = latch->steps[0];
    latch->steps[2].value = 0;
    return address;
}

static void discard(struct latch *latch) {
    if (latch->words != MAP_FAILED) munmap(latch->words, WORDS_SIZE);
    free(latch);
}

struct latch *latch_of(CUcontext context, int gpu) {
    lock(&list_lock);
    struct latch *latch = latches;
    while (latch && latch->context != context) latch = latch->next;
    unlock(&list_lock);
    if (latch || !(latch = malloc(sizeof *latch))) return latch;
    int access = PROT_READ | PROT_WRITE;
    *latch =
        (struct latch){.context = context,
                       .gpu = gpu,
                       .words = mmap(NULL, WORDS_SIZE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    if (latch->words == MAP_FAILED || !show_to_gpu(latch)) {
        discard(latch);
        return NULL;
    }
    lock(&list_lock);
    latch->words->is_open = !is_shut[gpu];
    latch->words->is_reached = is_shut[gpu];
    latch->number = ++last_number;
    latch->next = latches;
    latches = latch;
    unlock(&list_lock);
    return latch;
}

/* The driver has let go of the words with the context. */
void latches_forget_context(CUcontext context) {
    lock(&list_lock);
    for (struct latch **link = &latches, *latch; (latch = *link);) {
        if (latch->context != context) {
            link = &latch->next;
            continue;
        }
        *link = latch->next;
        discard(latch);
    }
    unlock(&list_lock);
}

struct memory_steps latch_steps(struct latch *latch, bool reports) {
    return (struct memory_steps){latch->context, reports ? 3 : 1, &latch->steps[!reports], 0};
}

uint64_t latch_number(const struct latch *latch) { return latch->number; }

void latches_set(int gpu, bool is_open) {
    lock(&list_lock);
    is_shut[gpu] = !is_open;
    for (struct latch *latch = latches; latch; latch = latch->next)
        if (latch->gpu == gpu) latch->words->is_open = is_open;
    unlock(&list_lock);
}

void latches_presume_reached(int gpu, bool is_reached) {
    lock(&list_lock);
    for (struct latch *latch = latches; latch; latch = latch->next)
        if (latch->gpu == gpu) latch->words->is_reached = is_reached;
    unlock(&list_lock);
}

/* One stream is enough: the others may be waiting for that one, and never come to a latch. */
bool latches_are_reached(int gpu) {
    bool is_reached = false;
    lock(&list_lock);
    for (struct latch *latch = latches; latch; latch = latch->next)
        is_reached |= latch->gpu == gpu && latch->words->is_reached;
    unlock(&list_lock);
    return is_reached;
}
