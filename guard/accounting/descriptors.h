/* A program may close any descriptor and give its number to another file. So the guard knows each
 * of its own by the file behind it, and checks before it reads, writes or closes one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct descriptor {
    int number; /* 0 if there is none */
    uint64_t device, inode;
};

/* Moves it off a number that a program would print to. Passes -1 on. */
int descriptor_above_standard(int number);

/* None, if the number is -1. */
struct descriptor descriptor_keep(int number);
bool descriptor_is_intact(const struct descriptor *descriptor);
void descriptor_close(struct descriptor *descriptor);

/* Whether that errno says that no descriptor was to be had. */
bool descriptors_ran_out(int error);

enum { MOST_ENCLOSED = 64 };

/* Passes descriptors over a socket, with those bytes. The second returns how many came. */
bool descriptor_send(int socket, int number, const void *bytes, size_t size);
int descriptors_receive(int socket, int *numbers, int most, void *bytes, size_t size, int flags);
