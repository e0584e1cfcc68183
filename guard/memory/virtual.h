#pragma once

#include "moving/blocks.h"

/* The block that a handle of the program stands for, or NULL if the handle is the driver's. */
struct block *block_of_handle(CUhandle handle);
