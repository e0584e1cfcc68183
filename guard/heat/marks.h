/* Marks the pages that launches and copies point to. A wrong guess costs only speed. */
#pragma once

#include "driver.h"
#include "support.h"

enum { TICK_MS = 250 };

/* Counts the ticks in which the process did some work, so that idling cools nothing. */
extern _Atomic uint32_t heat_clock;
void heat_tick(void);

/* Is told of memory that work will touch. */
typedef void toucher(void *data, uint64_t address, uint64_t size);
toucher heat_mark;

/* Tells of each argument that points into a block. */
void kernel_touches(const struct kernel_call *call, toucher *touch, void *data);

/* For a launch that the driver has accepted. Most are passed over. */
void heat_sample(CUfunction function, void **arguments, void **extra);
