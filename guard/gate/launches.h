/* The hooks that start kernels. Where nobody has compute terms, they only pass the call on. */
#pragma once

#include "driver.h"

/* `stream` is for that function, and `meant` is the same stream for any other. */
CUresult launch_graph(__typeof__(&cuGraphLaunch) function, CUgraphExec executable, CUstream stream,
                      CUstream meant);
