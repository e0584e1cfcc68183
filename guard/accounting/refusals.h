#pragma once

#include "accounting/attempt.h"

/* For an allocation that fails with no claim. Says why, once for each cause, and has it counted. */
void refusal_report(const struct attempt *attempt);
