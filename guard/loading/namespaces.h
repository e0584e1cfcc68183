#pragma once

#include "loading/arrivals.h"

/* Makes libc's own dlmopen the guard's too: deep binding and libc's handle lead straight to it. */
void namespaces_redirect_libc(const struct arrival *arrival);
