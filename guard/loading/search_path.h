#pragma once

#include <limits.h>

/* What `file` means to the code at `caller`, said so that it means the same to any other code:
 * with $ORIGIN filled in, or found on the caller's own RPATH or RUNPATH. Either `file` or `found`.
 */
const char *search_path_of(const void *caller, const char *file, char found[static PATH_MAX]);
