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
    struct shape shape;
    CUstream stream;
};

enum { EXTRA_END, EXTRA_BUFFER, EXTRA_BUFFER_SIZE };

static const struct parameter {
    size_t offset, size;
} parameters[ADD_SLOWLY_PARAMETERS] = {{0, 8}, {8, 8}, {16, 4}, {20, 4}};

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

static bool is_add_slowly(void *function) {
    return IS_A(MODULE, (uintptr_t)function - offsetof(struct module, add_slowly));
}

DRIVER_API(cuFuncGetParamInfo, , 12040, void *function, size_t index, size_t *offset,
           size_t *size) {
    BEGIN_CALL();
    REQUIRE(is_add_slowly(function), INVALID_HANDLE);
    REQUIRE(offset && index < ADD_SLOWLY_PARAMETERS, INVALID_VALUE);
    *offset = parameters[index].offset;
    if (size) *size = parameters[index].size;
    return CUDA_SUCCESS;
}

/* There are no libraries, so no handle is a CUkernel. */
DRIVER_API(cuKernelGetParamInfo, , 12040, UNUSED void *kernel, UNUSED size_t index,
           UNUSED size_t *offset, UNUSED size_t *size) {
    BEGIN_CALL();
    return CUDA_ERROR_INVALID_HANDLE;
}

void point_at_arguments(void *pointers[ADD_SLOWLY_PARAMETERS], struct arguments *arguments) {
    for (int i = 0; i < ADD_SLOWLY_PARAMETERS; i++)
        pointers[i] = (char *)arguments + parameters[i].offset;
}

static CUresult read_buffer(struct arguments *out, void **extra) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; (uintptr_t)*extra != EXTRA_END; extra += 2) {
        if ((uintptr_t)*extra == EXTRA_BUFFER) buffer = extra[1];
        else if ((uintptr_t)*extra == EXTRA_BUFFER_SIZE) size = extra[1];
        else return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(buffer && size && *size >= sizeof *out, INVALID_VALUE);
    memcpy(out, buffer, sizeof *out);
    return CUDA_SUCCESS;
}

static CUresult read_arguments(struct arguments *out, void **arguments, void **extra) {
    REQUIRE(!arguments != !extra, INVALID_VALUE);
    if (extra) return read_buffer(out, extra);
    for (int i = 0; i < ADD_SLOWLY_PARAMETERS; i++)
        memcpy((char *)out + parameters[i].offset, arguments[i], parameters[i].size);
    return CUDA_SUCCESS;
}

CUresult describe_kernel(struct operation *kernel, void *function, struct shape shape,
                         void **arguments, void **extra) {
    struct launch launch = {.function = function, .shape = shape};
    if (is_add_slowly(function)) TRY(read_arguments(&launch.arguments, arguments, extra));
    *kernel = (struct operation){
        .kind = is_add_slowly(function) ? ADD_KERNEL : EMPTY_KERNEL,
        .to = launch.arguments.address,
        .size = launch.arguments.size / sizeof kernel->word * sizeof kernel->word,
        .word = launch.arguments.amount,
        .launch = launch,
    };
    return CUDA_SUCCESS;
}

static CUresult launch(void *function, struct shape shape, CUstream stream, void **arguments,
                       void **extra) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    struct operation kernel;
    TRY(describe_kernel(&kernel, function, shape, arguments, extra));
    submit(&state, kernel);
    return CUDA_SUCCESS;
}

#define SHAPE_PARAMETERS                                                                           \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared_bytes
#define SHAPE ((struct shape){{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes})

DRIVER_API(cuLaunchKernel, , 4000, void *function, SHAPE_PARAMETERS, CUstream stream,
           void **arguments, void **extra) {
    return launch(function, SHAPE, stream, arguments, extra);
}

DRIVER_API(cuLaunchKernel, _ptsz, 7000, void *function, SHAPE_PARAMETERS, CUstream stream,
           void **arguments, void **extra) {
    return launch(function, SHAPE, per_thread(stream), arguments, extra);
}

DRIVER_API(cuLaunchKernelEx, , 11060, const struct launch_configuration *how, void *function,
           void **arguments, void **extra) {
    REQUIRE(how, INVALID_VALUE);
    return launch(function, how->shape, how->stream, arguments, extra);
}

DRIVER_API(cuLaunchKernelEx, _ptsz, 11060, const struct launch_configuration *how, void *function,
           void **arguments, void **extra) {
    REQUIRE(how, INVALID_VALUE);
    return launch(function, how->shape, per_thread(how->stream), arguments, extra);
}
