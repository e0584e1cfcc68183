/* The CUDA types that the simulation needs, and what the parts of libcuda share. */
#pragma once

#include "../visibility.h"

#define CUDA_RESULTS(X)                                                                  \
    X(ERROR_INVALID_VALUE, 1, "invalid argument")                                        \
    X(ERROR_OUT_OF_MEMORY, 2, "out of memory")                                           \
    X(ERROR_NOT_INITIALIZED, 3, "not initialised")                                       \
    X(ERROR_NO_DEVICE, 100, "no GPU is visible")                                         \
    X(ERROR_INVALID_DEVICE, 101, "no such GPU")                                          \
    X(ERROR_INVALID_CONTEXT, 201, "no valid context")                                    \
    X(ERROR_PEER_ACCESS_UNSUPPORTED, 217, "these GPUs cannot be peers")                  \
    X(ERROR_OPERATING_SYSTEM, 304, "a system call failed")                               \
    X(ERROR_INVALID_HANDLE, 400, "invalid handle")                                       \
    X(ERROR_ILLEGAL_STATE, 401, "not possible in this state")                            \
    X(ERROR_NOT_FOUND, 500, "no such symbol")                                            \
    X(ERROR_NOT_READY, 600, "not ready")                                                 \
    X(ERROR_ILLEGAL_ADDRESS, 700, "work touched memory that it may not")                 \
    X(ERROR_PEER_ACCESS_ALREADY_ENABLED, 704, "peer access is enabled already")          \
    X(ERROR_PEER_ACCESS_NOT_ENABLED, 705, "peer access is not enabled")                  \
    X(ERROR_CONTEXT_IS_DESTROYED, 709, "the context was destroyed")                      \
    X(ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712, "the memory is pinned already")         \
    X(ERROR_HOST_MEMORY_NOT_REGISTERED, 713, "the memory is not pinned")                 \
    X(ERROR_LAUNCH_FAILED, 719, "the GPU faulted")                                       \
    X(ERROR_NOT_SUPPORTED, 801, "not supported")                                         \
    X(ERROR_MPS_CONNECTION_FAILED, 805, "cannot connect to the MPS server")              \
    X(ERROR_MPS_RPC_FAILURE, 806, "the MPS server does not answer")                      \
    X(ERROR_MPS_SERVER_NOT_READY, 807, "the MPS server accepts no clients now")          \
    X(ERROR_MPS_MAX_CLIENTS_REACHED, 808, "the MPS server has too many clients")         \
    X(ERROR_MPS_CLIENT_TERMINATED, 810, "MPS terminated this client")                    \
    X(ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "not permitted while a stream is captured") \
    X(ERROR_STREAM_CAPTURE_UNMATCHED, 903, "another stream began this capture")          \
    X(ERROR_STREAM_CAPTURE_ISOLATION, 905, "a capture cannot depend on other work")      \
    X(ERROR_CAPTURED_EVENT, 907, "the event was recorded in a capture")                  \
    X(ERROR_UNKNOWN, 999, "unknown error")                                               \
    X(SUCCESS, 0, "no error")

#define AS_CONSTANT(name, code, text) CUDA_##name = code,
typedef enum { CUDA_RESULTS(AS_CONSTANT) } CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;
typedef struct stream *CUstream;

enum { LOCATION_NONE, LOCATION_DEVICE, LOCATION_HOST, LOCATION_NUMA, LOCATION_CURRENT_NUMA };
enum { LOCATION_DOMAIN = 6, DOMAINS_PER_DEVICE = 2 };
struct location {
    int type;
    union {
        int id;
        struct {
            unsigned char device, number;
        } domain;
    };
};

enum { PINNED = 1, MANAGED };
enum memory_type { HOST_MEMORY = 1, DEVICE_MEMORY };

/* How both CUmemAllocationProp and CUmemPoolProps begin. */
struct memory_properties {
    int type, handle_types;
    struct location location;
};

struct allocation_properties {
    struct memory_properties memory;
    void *windows_only;
    unsigned char compression, is_rdma_capable, usage[2], reserved[4];
};

struct pool_properties {
    struct memory_properties memory;
    void *windows_only;
    size_t max_size;
    char reserved[56];
};

/* Entry points */

struct entry_point {
    const char *name, *suffix;
    long since;
    void *address;
};

/* Opens the definition of an exported function, and lists it for cuGetProcAddress. */
#define DRIVER_API(name, suffix, since, ...)                                            \
    EXPORTED CUresult name##suffix(__VA_ARGS__);                                        \
    __attribute__((used, retain, section("entry_points"))) static struct entry_point    \
        entry_##name##suffix = {#name, #suffix, since, name##suffix};                   \
    CUresult name##suffix(__VA_ARGS__)

#define UNUSED __attribute__((unused))
#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define TRY(call)                       \
    do {                                \
        CUresult failure = (call);      \
        if (failure) return failure;    \
    } while (0)

/* The default model would make the library depend on the dynamic loader by name. */
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

/* process.c. One lock serialises a process's calls, from BEGIN_CALL until the function returns. */

#define BEGIN_CALL()                                                   \
    __attribute__((cleanup(end_call))) CUresult begun = begin_call(); \
    if (begun) return begun

extern struct process *self;
extern struct gpu_list devices;
bool is_initialised(void);
CUresult begin_call(void);
void end_call(const CUresult *begun);
/* Sleeps in mid-call, and lets other calls in meanwhile. */
void pause_call(uint64_t duration_us);
void lock_calls(void);
void unlock_calls(void);
static inline bool is_device(CUdevice device) { return device >= 0 && device < devices.count; }

/* account.c. Memory on the host is free of charge. */

#define HOST (-1)
#define PAGE (2 * MIB)
bool fits(const struct process *process, int gpu, uint64_t size);
CUresult charge(CUdevice device, uint64_t size);
void refund(CUdevice device, uint64_t size);
CUresult device_at(struct location location, CUdevice *device);

/* objects.c. Everything that the program holds a handle or a device address for. */

enum kind {
    CONTEXT, STREAM, ALLOCATION, ARRAY, MIPMAP, POOL, PHYSICAL, GRAPH, NODE, EXECUTABLE,
    CAPTURE, EVENT, MODULE, PEERING, OPENED,
};

struct object {
    enum kind kind;
    uint64_t key;
    struct object *next;
};

/* Zeroed and `size` bytes long. With key 0 it is found by its own address. */
void *new_object(enum kind kind, uint64_t key, size_t size);
void *find_object(enum kind kind, uint64_t key);
void delete_object(void *object);
/* Visits all of a kind until `visit`, which may delete its object, returns true. */
void *search_objects(enum kind kind, bool (*visit)(void *object, void *argument), void *argument);
#define IS_A(kind, handle) find_object(kind, (uintptr_t)(handle))

CUdeviceptr new_address(uint64_t size, uint64_t alignment);
void recycle_address(CUdeviceptr address, uint64_t size);
bool is_device_address(CUdeviceptr address);

/* device.c */

#define THREADS_PER_SM 2048
uint64_t sm_count(void);

/* context.c */

enum { CONTEXT_SYNC_MEMOPS = 0x80 };

struct context {
    struct object object;
    CUdevice device;
    uint64_t own_bytes;   /* The context itself. 0 in a primary context that is not active. */
    uint64_t stack_size;
    uint64_t small_bytes; /* Allocations that share pages. */
    uint64_t serial;      /* New at each activation. It is also the ID of the legacy stream. */
    unsigned flags;
    int references;
    CUresult fault; /* What its calls give from then on. */
};

/* An error if it is gone, or if its work has faulted. */
CUresult context_status(const struct context *context);
CUresult current_context(struct context **context);

/* peers.c */

bool has_peer(const struct context *context, const struct context *peer);

/* memory.c */

struct allocation {
    struct object object;
    uint64_t size;
    struct context *context; /* NULL for memory from a pool, which outlives contexts. */
    struct pool *pool;
    bool is_managed;
};

CUresult allocate(enum kind kind, uint64_t size, bool is_managed, uint64_t *key);
void release(struct allocation *allocation);
/* Leaves the memory mapped, for a FREE that is queued behind the work that uses it. */
void release_from_account(struct allocation *allocation);
void release_all_of(struct context *context);

/* sharing.c */

void close_all_opened_by(struct context *context);

/* pools.c */

struct pool {
    struct object object;
    CUdevice device; /* Whom its memory is charged to: HOST for managed memory. */
    struct location location;
    int type, handle_types;
    uint64_t used, reserved, most_used, most_reserved, threshold, max_size;
    unsigned char rights[MAX_GPUS]; /* Of the GPUs that cuMemPoolSetAccess has named. */
    bool is_default, is_chosen, is_destroyed;
    struct pool *next;
};

/* The step in which small allocations are made. */
#define GRAIN 512
bool is_pool(struct pool *pool);
CUresult grow_pool(struct pool *pool, uint64_t size);
void trim_pool(struct pool *pool, uint64_t keep);
void take_from_pool(struct pool *pool, CUdeviceptr address, uint64_t size);
void return_to_pool(struct pool *pool, uint64_t size);
void trim_pools_to_threshold(void);

/* capture.c */

bool capture_forbids_allocation(void);

/* events.c */

void stamp_event(uint64_t handle, uint32_t record, uint64_t time);

/* graphs.c */

struct graph *new_graph(void);
struct node *add_alloc_node(struct graph *graph, CUdevice device, uint64_t size, CUdeviceptr *out);
struct node *add_free_node(struct graph *graph, CUdeviceptr address);

/* mps.c */

CUresult mps_attach(void);
/* The error that every call gives once MPS has dropped this client. */
CUresult mps_status(void);
uint64_t mps_thread_percentage(void);
CUresult mps_open_context(CUdevice device);
void mps_close_context(CUdevice device);
void mps_start_work(void);
CUresult mps_finish_work(void);
bool mps_evict_one(bool (*is_candidate)(struct process *, int gpu), int gpu);
