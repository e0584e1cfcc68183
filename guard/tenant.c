#include "tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "loader.h"

struct tenant tenant;

static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool attached;

static void *map(int fd, int protection) {
    if (fd < 0) return NULL;
    void *page = mmap(NULL, (size_t)lseek(fd, 0, SEEK_END), protection, MAP_SHARED, fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

static const void *map_read_only(const char *name) {
    int fd = loader_open(name, O_RDONLY);
    const void *page = map(fd, PROT_READ);
    if (fd >= 0) close(fd);
    return page;
}

static bool map_pages(void) {
    if (!tenant.terms) tenant.terms = map_read_only("terms");
    if (!tenant.terms) return false;
    errno = EPROTO;
    if (tenant.terms->version != PAGES_VERSION || tenant.terms->gpu_count > MAX_GPUS) return false;
    for (unsigned gpu = 0; gpu < tenant.terms->gpu_count; gpu++) {
        char name[16];
        snprintf(name, sizeof name, "gpu%u", gpu);
        if (!tenant.gpu_pages[gpu]) tenant.gpu_pages[gpu] = map_read_only(name);
        if (!tenant.gpu_pages[gpu]) return false;
    }
    tenant.ledger_fd = loader_open("ledger", O_RDWR);
    tenant.ledger = map(tenant.ledger_fd, PROT_READ | PROT_WRITE);
    return tenant.ledger != NULL;
}

static void reset_attach_lock(void) { attach_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

IN_FORKED_CHILD(reset_attach_lock)

static bool attach(void) {
    if (attached) return true;
    pthread_mutex_lock(&attach_lock);
    if (!attached) attached = map_pages();
    if (!attached) complain("cannot read the terms beside %s: %m", loader_own_path());
    pthread_mutex_unlock(&attach_lock);
    return attached;
}

bool needs_mps(void) { return attach() && tenant.terms->flags & NEEDS_MPS; }

int gpu_with_uuid(const uint8_t uuid[16]) {
    if (!attach()) return FOREIGN_GPU;
    for (int gpu = 0; gpu < (int)tenant.terms->gpu_count; gpu++)
        if (memcmp(share_of(gpu)->uuid, uuid, 16) == 0) return gpu;
    return FOREIGN_GPU;
}

int gpu_of_device(CUdevice device) {
    static _Atomic int known[MAX_GPUS]; /* the GPU plus one */
    bool remembered = device >= 0 && device < MAX_GPUS;
    if (remembered && known[device]) return known[device] - 1;
    uint8_t uuid[16];
    if (cuda()->cuDeviceGetUuid(uuid, device) != CUDA_SUCCESS) return NO_GPU;
    int gpu = gpu_with_uuid(uuid);
    if (gpu < 0) return gpu;
    tenant.devices[gpu] = device;
    if (remembered) known[device] = gpu + 1;
    return gpu;
}

int gpu_of_placement(const struct placement *placement) {
    if (!placement || placement->location_type != LOCATION_DEVICE) return NO_GPU;
    return gpu_of_device(placement->location_id);
}

int gpu_of_current_context(void) {
    CUdevice device;
    return cuda()->cuCtxGetDevice(&device) == CUDA_SUCCESS ? gpu_of_device(device) : NO_GPU;
}

int gpu_of_stream(CUstream stream) {
    if (attached && tenant.terms->gpu_count == 1) return 0; /* streams exist on no other */
    CUcontext context;
    if (cuda()->cuStreamGetCtx(stream, &context) != CUDA_SUCCESS ||
        cuda()->cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
        return NO_GPU;
    int gpu = gpu_of_current_context();
    cuda()->cuCtxPopCurrent_v2(&context);
    return gpu;
}

void complain(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "sublet: %s\n", text);
}

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void sleep_ms(int milliseconds) { usleep((useconds_t)milliseconds * 1000); }
