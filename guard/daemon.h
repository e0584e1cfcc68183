/* The guard's end of the tenant's socket: one line out, one line back. See docs/architecture.md. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A connection, or -1 if the daemon is away. */
int daemon_connect(void);
void daemon_close(int connection);

__attribute__((format(printf, 2, 3))) bool daemon_send(int connection, const char *format, ...);
bool daemon_receive(int connection, char *line, size_t capacity, int64_t deadline);

/* Has the daemon bring NVML's figures in the terms up to date. Gives up quickly without it. */
void daemon_measure(void);

/* Returns once MPS is up, which it may not be yet for the first tenant. */
void daemon_await_mps(void);

/* Lets the daemon count an allocation that the guard refused. Does not wait. */
void daemon_report_refusal(int gpu);
