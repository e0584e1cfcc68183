#pragma once

#include "driver.h"

#define EVERY_GPU UINT32_MAX

/* These know the current driver's contexts, and only where the gate is fitted. */

/* Any one on that GPU, or NULL. */
CUcontext context_on(int gpu);

/* Waits for the work of all contexts on those GPUs, of which each is one bit. */
bool contexts_finish_work(uint32_t gpus);
bool context_finish_work(CUcontext context);
