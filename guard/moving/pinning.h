/* Memory that another process or a device is to reach stays on the GPU for the rest of its life. */
#pragma once

#include "moving/blocks.h"

/* Brings all of it to the GPU first. `as_one` makes it one chunk, so that one handle names it. */
CUresult pin(struct block *block, bool as_one);

/* All blocks that are mapped in the range. */
CUresult pin_range(CUdeviceptr address, size_t size, bool as_one);
