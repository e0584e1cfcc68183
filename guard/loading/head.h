/* The first object of a namespace decides which symbols are global there: its own, and then those
 * of what it needs. The head is an object with no code that needs the program's library and then
 * the guard. So the library keeps its rank, and the guard is there before anything runs. */
#pragma once

#include <limits.h>

/* Returns a descriptor, until whose closing `path` names the head; or -1. */
int head_write(const char *library, char path[static PATH_MAX]);
