/* Whether the process has work on a GPU. An event trails the last launch of each busy stream. */
#pragma once

#include "gate/latches.h"
#include "loading/drivers.h"

struct trail {
    int gpu;
    struct latch *latch;

    struct driver *driver;
    CUcontext context; /* NULL once that is gone, and the event with it */
    CUevent event;
    uint64_t stream;
    uint64_t begun, recorded, done; /* launches */
    uint64_t seen;                  /* `recorded`, at the last look */
    int quiet_looks;
    struct trail *next;
};

/* Brackets a launch. NULL if the stream's work cannot be followed. */
struct trail *trail_enter(CUstream stream, bool *was_gpu_idle);
void trail_leave(struct trail *trail, CUstream stream);

bool trails_are_busy(int gpu);

/* Asks the driver. A stream is idle once that many looks in a row have found its work done. */
void trails_look(int gpu, int quiet_looks);

/* Brackets a call that may destroy a context. */
void trails_pause(void);
void trails_resume(void);
void trails_forget_context(CUcontext context);
