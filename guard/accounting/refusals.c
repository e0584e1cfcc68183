#include "accounting/refusals.h"

#include <inttypes.h>

#include "accounting/ledger.h"

static _Atomic bool has_said[2];

static void forget_refusals(void) { has_said[0] = has_said[1] = false; }
IN_FORKED_CHILD(forget_refusals)

static int64_t mebibytes(int64_t bytes) { return round_up(bytes, MIB) / MIB; }

/* Frameworks try again after emptying their caches, and so are refused often. */
void refusal_report(const struct attempt *attempt) {
    const struct share *share = share_of(attempt->gpu);
    int64_t used = ledger_usage(attempt->gpu).total;
    bool is_over_limit = used + attempt->bytes > share->limit;
    daemon_report_refusal(is_over_limit ? "capped" : "crowded", attempt->gpu, attempt->bytes);
    /* A context has words of its own. */
    if (attempt->kind == UNSEEN || atomic_exchange(&has_said[is_over_limit], true)) return;
    if (is_over_limit)
        complain("the limit refused %" PRId64 "Mi: %" PRId64 "Mi of its %" PRId64
                 "Mi are in use. Raise the limit, or use less",
                 mebibytes(attempt->bytes), mebibytes(used), mebibytes(share->limit));
    else
        complain("a full GPU refused %" PRId64 "Mi: %" PRId64 "Mi are in use, and what goes beyond "
                 "the request is only lent while it is free. Raise the request",
                 mebibytes(attempt->bytes), mebibytes(used));
}
