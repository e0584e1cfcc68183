#include "moving/lanes.h"

#include <stdlib.h>

#include "gate/captures.h"

/* Lanes are reused and never freed, so a walk can let go of the lock on the way. */
struct lane {
    struct stock stock;
    uint64_t stream;
    CUcontext context; /* NULL once that is gone, and the event with it */
    CUevent event;     /* recorded after the last free */
    bool is_open;      /* to more frees; a busy stream's event would otherwise never be reached */
    int recording, asking;
    struct lane *next;
};

struct span *lanes_take(struct lanes *lanes, uint64_t stream, int64_t size) {
    lock(&lanes->lock);
    struct span *best = stock_find(&lanes->ready, size);
    for (struct lane *lane = lanes->first; lane; lane = lane->next) {
        struct span *own = lane->stream == stream ? stock_find(&lane->stock, size) : NULL;
        if (own && (!best || own->size <= best->size)) best = own;
    }
    struct span *span = best ? span_cut(best, best->address, size) : NULL;
    unlock(&lanes->lock);
    return span;
}

static bool is_vacant(const struct lane *lane) {
    return !lane->is_open && !lane->stock.filled && !lane->recording && !lane->asking;
}

/* With a context, a vacant one of that will do. */
static struct lane *enter_lane(struct lanes *lanes, uint64_t stream, CUcontext context) {
    lock(&lanes->lock);
    struct lane *lane = lanes->first;
    while (lane && !(context ? lane->context == context && is_vacant(lane)
                             : lane->is_open && lane->stream == stream))
        lane = lane->next;
    if (lane) {
        lane->stream = stream;
        lane->is_open = true;
        lane->recording++;
    }
    unlock(&lanes->lock);
    return lane;
}

static CUresult add_lane(struct lanes *lanes, CUcontext context) {
    struct lane *lane = calloc(1, sizeof *lane);
    CUresult result = lane ? real()->cuCtxPushCurrent_v2(context) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) {
        result = real()->cuEventCreate(&lane->event, CU_EVENT_DISABLE_TIMING);
        checked(real()->cuCtxPopCurrent_v2(&lane->context), "restore the current context");
    }
    if (result != CUDA_SUCCESS) {
        free(lane);
        return result;
    }
    lock(&lanes->lock);
    lane->next = lanes->first;
    lanes->first = lane;
    unlock(&lanes->lock);
    return CUDA_SUCCESS;
}

CUresult lanes_free(struct lanes *lanes, struct span *span, CUstream stream) {
    unsigned long long id;
    CUcontext context;
    CUresult result = real()->cuStreamGetId(stream, &id);
    if (result != CUDA_SUCCESS) return result;
    struct lane *lane = enter_lane(lanes, id, NULL);
    if (!lane) result = real()->cuStreamGetCtx(stream, &context);
    while (!lane && result == CUDA_SUCCESS && !(lane = enter_lane(lanes, id, context)))
        result = add_lane(lanes, context);
    if (!lane) return result;
    result = real()->cuEventRecord(lane->event, stream);
    lock(&lanes->lock);
    if (result == CUDA_SUCCESS) stock_add(&lane->stock, span, &lanes->ready);
    lane->recording--;
    unlock(&lanes->lock);
    return result;
}

void lanes_settle(struct lanes *lanes, bool wait) {
    int mode = captures_relax();
    lock(&lanes->lock);
    for (struct lane *lane = lanes->first; lane; lane = lane->next) {
        lane->is_open = false;
        if (!lane->stock.filled || lane->recording) continue;
        lane->asking++;
        unlock(&lanes->lock);
        CUresult result = (wait ? real()->cuEventSynchronize : real()->cuEventQuery)(lane->event);
        lock(&lanes->lock);
        lane->asking--;
        if (result == CUDA_SUCCESS) stock_pour(&lanes->ready, &lane->stock);
    }
    unlock(&lanes->lock);
    captures_restore(mode);
}

void lanes_forget_context(struct lanes *lanes, CUcontext context) {
    lock(&lanes->lock);
    for (struct lane *lane = lanes->first; lane; lane = lane->next) {
        if (lane->context != context) continue;
        stock_pour(&lanes->ready, &lane->stock);
        lane->context = NULL;
        lane->is_open = false;
    }
    unlock(&lanes->lock);
}
