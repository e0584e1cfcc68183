#include "accounting/tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accounting/folder.h"
#include "accounting/slots.h"

struct tenant tenant;

static struct lock attach_lock;
static _Atomic bool attached;

static void forget_lock(void) { attach_lock = (struct lock){0}; }
IN_FORKED_CHILD(forget_lock)

bool tenant_may_spill(void) {
    struct terms terms = {0};
    int file = folder_open("terms", O_RDONLY);
    if (file < 0) return false;
    bool is_whole = read(file, &terms, sizeof terms) == sizeof terms;
    close(file);
    return is_whole && terms.version == PAGES_VERSION && terms.flags & MAY_SPILL;
}

/* What a newer daemon has added to a file is left unmapped. */
static void *map(int file, size_t size, int protection) {
    if (file < 0) return NULL;
    if (lseek(file, 0, SEEK_END) < (off_t)size) {
        errno = EPROTO;
        return NULL;
    }
    void *page = mmap(NULL, size, protection, MAP_SHARED, file, 0);
    return page == MAP_FAILED ? NULL : page;
}

static const void *map_read_only(const char *name, size_t size) {
    int file = folder_open(name, O_RDONLY);
    const void *page = map(file, size, PROT_READ);
    if (file >= 0) close(file);
    return page;
}

static const struct terms *map_terms(void) {
    const struct terms *header = map_read_only("terms", sizeof *header);
    if (!header) return NULL;
    struct terms terms = *header;
    munmap((void *)header, sizeof *header);
    errno = EPROTO;
    if (terms.version != PAGES_VERSION || terms.gpu_count > MAX_GPUS) return NULL;
    size_t for_each_gpu = sizeof(struct share) + sizeof(struct time_share);
    return map_read_only("terms", sizeof terms + terms.gpu_count * for_each_gpu);
}

static bool map_pages(void) {
    if (!tenant.terms) tenant.terms = map_terms();
    if (!tenant.terms) return false;
    for (int gpu = 0; gpu < gpu_count(); gpu++) {
        char name[16];
        (void)snprintf(name, sizeof name, "gpu%d", gpu);
        if (!tenant.gpu_pages[gpu])
            tenant.gpu_pages[gpu] = map_read_only(name, sizeof(struct gpu_page));
        if (!tenant.gpu_pages[gpu]) return false;
    }
    size_t end = sizeof(struct ledger) + gpu_count() * sizeof *tenant.ledger->accounts;
    size_t size = end + sizeof(struct ledger_end) + gpu_count() * sizeof *tenant.ledger_end->notes;
    tenant.ledger = map(slots_open_file(), size, PROT_READ | PROT_WRITE);
    if (tenant.ledger) tenant.ledger_end = (void *)((char *)tenant.ledger + end);
    return tenant.ledger != NULL;
}

static bool attach(void) {
    if (attached) return true;
    lock(&attach_lock);
    if (!attached) attached = map_pages();
    int error = errno;
    unlock(&attach_lock);
    errno = error;
    if (!attached) complain("cannot read the terms in %s: %m", folder_path());
    return attached;
}

bool tenant_needs_mps(void) { return attach() && tenant.terms->flags & NEEDS_MPS; }

int gpu_with_uuid(const struct uuid *uuid) {
    if (!attach()) return FOREIGN_GPU;
    for (int gpu = 0; gpu < gpu_count(); gpu++)
        if (memcmp(share_of(gpu)->uuid, uuid, sizeof *uuid) == 0) return gpu;
    return FOREIGN_GPU;
}

int gpu_of_device(CUdevice device) {
    _Atomic int *known = device >= 0 && device < MAX_GPUS ? &current_driver->gpus[device] : NULL;
    if (known && *known) return *known - 1;
    struct uuid uuid;
    if (real()->cuDeviceGetUuid(&uuid, device) != CUDA_SUCCESS) return NO_GPU;
    int gpu = gpu_with_uuid(&uuid);
    if (gpu < 0) return gpu;
    current_driver->devices[gpu] = device;
    if (known) *known = gpu + 1;
    return gpu;
}

int gpu_of_location(const struct location *location) {
    switch (location->type) {
    case CU_MEM_LOCATION_TYPE_DEVICE: return gpu_of_device(location->id);
    case CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN:
        return gpu_of_device(location->device_of_domain);
    default: return NO_GPU;
    }
}

int gpu_of_current_context(void) {
    CUdevice device;
    return real()->cuCtxGetDevice(&device) == CUDA_SUCCESS ? gpu_of_device(device) : NO_GPU;
}

int gpu_of_context(CUcontext context) {
    if (real()->cuCtxPushCurrent_v2(context) != CUDA_SUCCESS) return NO_GPU;
    int gpu = gpu_of_current_context();
    checked(real()->cuCtxPopCurrent_v2(&context), "restore the current context");
    return gpu;
}

int gpu_of_stream(CUstream stream) {
    if (attached && gpu_count() == 1) return 0; /* streams exist on no other */
    CUcontext context;
    return real()->cuStreamGetCtx(stream, &context) ? NO_GPU : gpu_of_context(context);
}
