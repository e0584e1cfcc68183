/* All that this program needs of a C library. It must run on a host with any libc, and linking
 * one statically would more than double the time that the project takes to build. */
#pragma once

#include <stddef.h>

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, CLOSE = 3, EXIT = 60, FCNTL = 72, FLOCK = 73 };
enum { OPENAT = 257, SETNS = 308 };
#elif defined(__aarch64__)
enum { READ = 63, WRITE = 64, CLOSE = 57, EXIT = 93, FCNTL = 25, FLOCK = 32 };
enum { OPENAT = 56, SETNS = 268 };
#endif
enum { AT_FDCWD = -100, O_RDONLY = 0, F_SETFL = 4, LOCK_SH = 1, CLONE_NEWNS = 0x20000 };

/* A failure is a negative errno. */
long system_call(long number, long first, long second, long third);

int memcmp(const void *one, const void *other, size_t size);
void *memcpy(void *to, const void *from, size_t size); /* upwards, so `to` may overlap from below */
void *memset(void *to, int byte, size_t size);
size_t strlen(const char *string);

int run(char **arguments, char **environment);
