/* Waiting for a context invalidates every graph capture in it, so captures are counted. */
#pragma once

#include "driver.h"

/* These know of captures only where the gate is fitted. */
bool captures_are_on(void);

/* Keeps any from beginning until `captures_allow`. Fails if one is on. */
bool captures_forbid(void);
void captures_allow(void);

bool stream_is_capturing(CUstream stream);

/* Brackets calls of our own that must not invalidate a capture. */
int captures_relax(void);
void captures_restore(int mode);
