/*
 * Modules and kernels. No code is run: the function named add_slowly does what
 * sublet_simulator/add_slowly.ptx does on a GPU, and any other function or handle does nothing.
 */
#include <string.h>

#include "../activity.h"
#include "streams.h"

struct module {
    struct object object;
    /* Their addresses are the functions' handles. */
    char add_slowly, any_other;
};

struct launch_configuration {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
};

void count_as_work(CUdevice device) {
    record_launch(&self->gpus[devices.gpus[device]]);
    mps_start_work();
}

DRIVER_API(cuModuleLoadData, , 2000, struct module **module, const void *image) {
    BEGIN_CALL();
    REQUIRE(module && image, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *module = new_object(MODULE, 0, sizeof **module);
    return CUDA_SUCCESS;
}

DRIVER_API(cuModuleGetFunction, , 2000, void **function, struct module *module, const char *name) {
    BEGIN_CALL();
    REQUIRE(function && name, INVALID_VALUE);
    REQUIRE(IS_A(MODULE, module), INVALID_HANDLE);
    *function = strcmp(name, "add_slowly") == 0 ? &module->add_slowly : &module->any_other;
    return CUDA_SUCCESS;
}

DRIVER_API(cuModuleUnload, , 2000, struct module *module) {
    BEGIN_CALL();
    REQUIRE(IS_A(MODULE, module), INVALID_HANDLE);
    delete_object(module);
    return CUDA_SUCCESS;
}

static CUresult launch(void *function, void **arguments, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    struct operation kernel = {.kind = EMPTY_KERNEL};
    if (IS_A(MODULE, (uintptr_t)function - offsetof(struct module, add_slowly))) {
        REQUIRE(arguments, INVALID_VALUE);
        kernel = (struct operation){
            .kind = ADD_KERNEL,
            .to = *(CUdeviceptr *)arguments[0],
            .size = *(uint64_t *)arguments[1] / sizeof kernel.word * sizeof kernel.word,
            .word = *(uint32_t *)arguments[2],
            .milliseconds = *(uint32_t *)arguments[3],
        };
    }
    submit(&state, kernel);
    return CUDA_SUCCESS;
}

#define SHAPE                                                                                      \
    UNUSED unsigned grid_x, UNUSED unsigned grid_y, UNUSED unsigned grid_z,                        \
        UNUSED unsigned block_x, UNUSED unsigned block_y, UNUSED unsigned block_z,                 \
        UNUSED unsigned shared_bytes

DRIVER_API(cuLaunchKernel, , 4000, void *function, SHAPE, CUstream stream, void **arguments,
           UNUSED void **extra) {
    return launch(function, arguments, stream);
}

DRIVER_API(cuLaunchKernel, _ptsz, 7000, void *function, SHAPE, CUstream stream, void **arguments,
           UNUSED void **extra) {
    return launch(function, arguments, per_thread(stream));
}

DRIVER_API(cuLaunchKernelEx, , 11060, const struct launch_configuration *how, void *function,
           void **arguments, UNUSED void **extra) {
    REQUIRE(how, INVALID_VALUE);
    return launch(function, arguments, how->stream);
}

DRIVER_API(cuLaunchKernelEx, _ptsz, 11060, const struct launch_configuration *how, void *function,
           void **arguments, UNUSED void **extra) {
    REQUIRE(how, INVALID_VALUE);
    return launch(function, arguments, per_thread(how->stream));
}
