/* A graph is launched as one, and may run for long. So where turns are taken, its twin is launched
 * in its place, which has a latch before each kernel. The twin is made when it is first needed,
 * from a copy of the graph that every instantiation leaves here. */
#pragma once

#include "gate/trails.h"
#include "gate/turns.h"

struct twins;

void twins_learn(CUgraphExec executable, CUgraph graph, uint64_t flags);

/* The program has changed the executable, so its twin is never launched again. */
void twins_part(CUgraphExec executable);

/* Brackets the executable's destruction. */
struct twins *twins_take(CUgraphExec executable);
void twins_destroy(struct twins *twins, bool was_alive);

/* NULL if the launch needs nothing of this. The driver lets one thread at a time use a graph. */
struct twins *twins_of(CUgraphExec executable, bool needs_latches);
CUgraphExec twins_choose(struct twins *twins, const struct trail *trail, enum latching latching,
                         CUstream stream);
void twins_note_launch(struct twins *twins, CUgraphExec chosen, CUstream stream);
