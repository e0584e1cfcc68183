/* A graph's arguments do not pass by again when it is replayed, so its pages are kept with it. */
#pragma once

#include "driver.h"

/* Each does nothing where the gate is not fitted. */
void replays_learn(CUgraphExec executable, CUgraph graph);
void replays_mark(CUgraphExec executable);
void replays_forget(CUgraphExec executable);
