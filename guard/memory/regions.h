/* Allocations made of chunks, so that they can move. Only a tenant with MAY_SPILL has any. */
#pragma once

#include "driver.h"

/* As cuMemAlloc, once charged. What the tenant may be borrowing becomes a region. */
CUresult regions_allocate(int gpu, CUdeviceptr *address, size_t size);

/* Whether the allocation was a region. If so it is freed. */
bool regions_free(CUdeviceptr address);

/* After a context is destroyed: regions do not go with it by themselves. */
void regions_free_all_of(CUcontext context);

/* Makes their one context, and its driver, the calling thread's. False if there are no regions. */
bool regions_enter_context(void);
