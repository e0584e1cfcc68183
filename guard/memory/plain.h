#pragma once

#include "accounting/attempt.h"

/* For that many bytes on the GPU of the current context. */
struct attempt attempt_here(enum kind kind, uint64_t size);
