/* The guard's own threads, and how they wait for each other and for other processes. */
#pragma once

#include "support.h"

/* Detached, and with every signal blocked, so that it never takes one of the program's. */
bool thread_start(void *(*run)(void *), void *argument);

/* For a thread that must wake on time. */
void thread_be_punctual(void);

/* Sleeps for up to that long if the word holds that value. The word may be read-only. */
void word_await(const _Atomic uint32_t *word, uint32_t value, int64_t nanoseconds);
void word_wake(const _Atomic uint32_t *word);
