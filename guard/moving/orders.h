#pragma once

/* Starts the thread that takes the daemon's orders, unless it runs already. */
void orders_listen(void);
