/* The addresses that a program is given in place of the driver's. A forwarder leads to a hook and
 * tells it which copy of the driver was meant, or leads through the gate to the real function. */
#pragma once

#include "loading/drivers.h"

/* Each is NULL if none is left. */
void *forwarder_to_hook(struct driver *driver, void *real, void *hook, bool changes_graph);
void *forwarder_through_gate(struct driver *driver, void *real);

/* The one that stands for that function, or NULL. A forwarder stands for itself. */
void *forwarder_for(void *function);

void forwarders_forget(const struct driver *unloaded);
