/* The tenant's folder, in which the guard lies. */
#pragma once

#include <limits.h>
#include <stddef.h>

/* Under `sublet exec`, the ledger and the socket lie in a folder of their own, whose name only the
 * tenant's processes are told. That keeps other users out, and lets a process change its UID. */
#define KEY_VARIABLE "SUBLET_TENANT_KEY"

/* The variable as NAME=VALUE, as it was when the program started, or NULL. */
char *folder_key_variable(void);

/* With a slash at its end. */
const char *folder_path(void);
const char *folder_private_path(void);

/* Each returns a descriptor that is none of the standard three, or -1. */
int folder_open(const char *name, int flags);
int folder_open_private(const char *name, int flags);

/* Returns the text's length, which is 0 if the file cannot be read. */
size_t folder_read(const char *name, char *text, size_t capacity);
