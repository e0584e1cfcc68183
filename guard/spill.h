/* Where spill/ joins the rest. It is a second build of the guard, for the tenants that ask for it,
 * so that the others pay nothing. */
#pragma once

#include "driver.h"

#ifdef SPILL

/* The function to hand out for one of the driver's that the guard has no hook for. */
void *spill_gated(void *function);

/* Brackets a call that may start work on the GPU. */
void gate_enter(void);
void gate_leave(void);

/* As cuMemAlloc, once charged. What the tenant may be borrowing is made so that it can move. */
CUresult spill_allocate(int gpu, CUdeviceptr *address, size_t size);

/* Whether the allocation was one of those. If so it is freed, and `result` is set. */
bool spill_free(CUdeviceptr address, CUresult *result);

/* After a context is destroyed: such allocations do not go with it by themselves. */
void spill_free_all_of(CUcontext context);

#else

static inline void *spill_gated(void *function) { return function; }
static inline void gate_enter(void) {}
static inline void gate_leave(void) {}
static inline CUresult spill_allocate(int gpu, CUdeviceptr *address, size_t size) {
    (void)gpu;
    return cuda()->cuMemAlloc_v2(address, size);
}
static inline bool spill_free(CUdeviceptr address, CUresult *result) {
    (void)address, (void)result;
    return false;
}
static inline void spill_free_all_of(CUcontext context) { (void)context; }

#endif
