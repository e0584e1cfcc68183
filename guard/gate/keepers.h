/* Two threads for each GPU on which the process has had work lately. The keeper minds the latches.
 * The lookout does all that may block: it asks the driver and the daemon. */
#pragma once

/* For the launch that has found the GPU with no work of this process. */
void keepers_rouse(int gpu);
