/* The gate's end on the GPU. A wait for a word of this process's own memory goes before each
 * kernel, so work that is queued already stops within one kernel. Nobody else can write the word.
 */
#pragma once

#include "driver.h"

struct latch;

/* Each context has one. NULL if the driver refuses. */
struct latch *latch_of(CUcontext context, int gpu);
void latches_forget_context(CUcontext context);

/* What to put before a kernel. A latch that `reports` also notes while the GPU waits at it. */
struct memory_steps latch_steps(struct latch *latch, bool reports);

/* Differs for each latch that the process has ever had. */
uint64_t latch_number(const struct latch *latch);

/* These call no driver, since a call that holds the driver's lock may be waiting for the latch. */
void latches_set(int gpu, bool is_open);
bool latches_are_reached(int gpu);

/* For work that will not report by itself. */
void latches_presume_reached(int gpu, bool is_reached);
