#pragma once

/* Puts back the variables that tell the driver which GPUs and which MPS are the tenant's. */
void environment_restore(void);
