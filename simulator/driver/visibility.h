/* Which GPUs a process sees. */
#pragma once

#include "ledger.h"

/* Maps the numbers that a process uses to the ledger's. */
struct gpu_list {
    int count;
    int gpus[MAX_GPUS];
};

/* All of them on a host. In a container, those that the toolkit would give it for its
 * NVIDIA_VISIBLE_DEVICES. */
struct gpu_list gpus_present(void);
/* Those, narrowed and reordered by CUDA_VISIBLE_DEVICES. */
struct gpu_list gpus_for_cuda(void);
/* -1 when it is not in the list. */
int position_of(const struct gpu_list *list, int gpu);
