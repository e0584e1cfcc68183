/* A graph's nodes form one chain, so each depends on the one before it and on no other. */
#include "graphs.h"

DRIVER_API(cuGraphNodeGetDependencies, , 10000, struct node *node, struct node **earlier,
           size_t *count) {
    BEGIN_CALL();
    REQUIRE(IS_A(NODE, node) && count, INVALID_VALUE);
    for (size_t i = 0; earlier && i < *count; i++) earlier[i] = i ? NULL : node->earlier;
    *count = node->earlier && (!earlier || *count);
    return CUDA_SUCCESS;
}

static bool comes_before(const struct node *one, const struct node *other) {
    while (one && one != other) one = one->next;
    return one;
}

static void move_before(struct graph *graph, struct node *moved, struct node *node) {
    moved->earlier->next = moved->next;
    *(moved->next ? &moved->next->earlier : &graph->last) = moved->earlier;
    *(node->earlier ? &node->earlier->next : &graph->first) = moved;
    moved->earlier = node->earlier;
    moved->next = node;
    node->earlier = moved;
}

DRIVER_API(cuGraphAddDependencies, , 10000, struct graph *graph, struct node **from,
           struct node **to, size_t count) {
    BEGIN_CALL();
    REQUIRE(IS_A(GRAPH, graph) && (!count || (from && to)), INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(comes_before(graph->first, from[i]) && comes_before(graph->first, to[i]),
                INVALID_VALUE);
        if (!comes_before(from[i], to[i])) move_before(graph, from[i], to[i]);
    }
    return CUDA_SUCCESS;
}

/* The order stays, which is one that the graph allows. */
DRIVER_API(cuGraphRemoveDependencies, , 10000, struct graph *graph, struct node **from,
           struct node **to, size_t count) {
    BEGIN_CALL();
    REQUIRE(IS_A(GRAPH, graph) && (!count || (from && to)), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(IS_A(NODE, from[i]) && comes_before(from[i]->next, to[i]), INVALID_VALUE);
    return CUDA_SUCCESS;
}
