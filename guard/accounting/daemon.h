/* The guard's end of the tenant's socket: one line out, one line back. See docs/guard.md. */
#pragma once

#include <stddef.h>

#include "accounting/descriptors.h"
#include "accounting/patience.h"

/* None if the daemon is away, and then errno says why. The second uses the reserve if it must. */
struct descriptor daemon_connect(void);
struct descriptor daemon_connect_at_any_cost(void);
bool daemon_needs_two_descriptors(void);
void daemon_hang_up(struct descriptor *connection);

__attribute__((format(printf, 2, 3))) bool daemon_send(const struct descriptor *connection,
                                                       const char *format, ...);

enum tidings { SILENCE, A_MESSAGE, HUNG_UP };

/* Waits for up to that long. A message that is followed by the end of the connection is HUNG_UP. */
enum tidings daemon_await(const struct descriptor *connection, int milliseconds);

/* One line, without its end and without what does not fit. */
bool daemon_receive(const struct descriptor *connection, char *line, size_t capacity,
                    struct patience *patience, int64_t milliseconds);

/* What follows the line's first word if it is that one, or NULL. Lines may grow at their end. */
const char *after_word(const char *line, const char *word);

/* Has the daemon bring NVML's figures in the terms up to date. Gives up quickly without it. */
void daemon_measure(void);

/* Returns once MPS is up, which it may not be yet for the first tenant. */
void daemon_await_mps(void);

/* Lets the daemon count an allocation that the guard refused. Does not wait. */
void daemon_report_refusal(const char *cause, int gpu, int64_t bytes);
