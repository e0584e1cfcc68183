/* Work that writes a word of pinned host memory, or waits until it has a value. */
#include "graphs.h"
#include "mappings.h"

enum { WAIT_32 = 1, WRITE_32 = 2, UNTIL_EQUAL = 1 };

struct value_step {
    int operation;
    CUdeviceptr address;
    uint64_t value;
    unsigned flags;
    uint64_t reserved[2];
};

struct value_steps {
    struct context *context;
    unsigned count;
    const struct value_step *steps;
    unsigned flags;
};

static CUresult describe(struct operation *out, const struct value_step *step) {
    bool waits = step->operation == WAIT_32;
    REQUIRE(waits ? step->flags == UNTIL_EQUAL : step->operation == WRITE_32 && !step->flags,
            NOT_SUPPORTED);
    REQUIRE(is_pinned(mapping_at(step->address)) && step->address % 4 == 0, INVALID_VALUE);
    *out = (struct operation){
        .kind = waits ? AWAIT_VALUE : WRITE_VALUE, .to = step->address, .word = step->value};
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamBatchMemOp, _v2, 11070, CUstream stream, unsigned count,
           const struct value_step *steps, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(steps && !flags, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++) {
        struct stream_state state;
        struct operation operation;
        TRY(look_up_stream(stream, &state));
        TRY(describe(&operation, &steps[i]));
        submit(&state, operation);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphAddBatchMemOpNode, , 11070, struct node **node, struct graph *graph,
           UNUSED void *after, UNUSED size_t after_count, const struct value_steps *wanted) {
    BEGIN_CALL();
    REQUIRE(node && IS_A(GRAPH, graph) && wanted && wanted->count, INVALID_VALUE);
    REQUIRE(wanted->count <= 3, NOT_SUPPORTED);
    struct step step = {.type = VALUES_NODE};
    TRY(describe(&step.operation, &wanted->steps[0]));
    for (unsigned i = 1; i < wanted->count; i++) TRY(describe(&step.more[i - 1], &wanted->steps[i]));
    *node = add_node(graph, step);
    return CUDA_SUCCESS;
}
