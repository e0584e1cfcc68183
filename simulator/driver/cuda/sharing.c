/* Memory shared between processes: handles by descriptor, and plain memory by legacy IPC. */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mappings.h"
#include "shared_files.h"

enum { POSIX_DESCRIPTOR = 1 };
enum { LAZY_PEER_ACCESS = 1 };

/* The program's type is 64 characters, which may lie at any address. */
struct __attribute__((packed)) ipc_handle {
    uint64_t maker, buffer_id;
    int descriptor; /* The maker's own. */
    char unused[44];
};

/* Found by its address. */
struct opened {
    struct object object;
    struct ipc_handle handle;
    struct context *context;
    int count;
};

static struct label label_for(CUdevice device, uint64_t buffer_id, uint64_t size) {
    int gpu = device == HOST ? HOST : devices.gpus[device];
    return (struct label){.maker = self->serial, .buffer_id = buffer_id, .size = size, .gpu = gpu};
}

/* Each process numbers the GPUs in its own way. */
static CUresult device_of(const struct label *label, CUdevice *device) {
    *device = HOST;
    for (CUdevice each = 0; each < devices.count; each++)
        if (devices.gpus[each] == label->gpu) *device = each;
    return *device != HOST || label->gpu == HOST ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

DRIVER_API(cuMemExportToShareableHandle, , 10020, int *out, struct physical *physical, int type,
           uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(out && is_handle(physical) && !flags, INVALID_VALUE);
    REQUIRE(type & physical->properties.memory.handle_types, INVALID_VALUE);
    REQUIRE(type == POSIX_DESCRIPTOR, NOT_SUPPORTED);
    struct label label = label_for(physical->device, physical->buffer_id, physical->size);
    label.properties = physical->properties;
    TRY(share_contents(&physical->contents, label));
    int descriptor = refer_to_file(0, physical->contents.file->descriptor);
    REQUIRE(descriptor >= 0, OPERATING_SYSTEM);
    *out = descriptor;
    return CUDA_SUCCESS;
}

static CUresult import(struct physical **handle, struct contents contents) {
    const struct label *label = contents.file->label;
    CUdevice device;
    TRY(device_of(label, &device));
    *handle = new_physical(&label->properties, device, label->size, contents);
    (*handle)->is_imported = true;
    struct location *location = &(*handle)->properties.memory.location;
    if (location->type == LOCATION_DEVICE) location->id = device;
    if (location->type == LOCATION_DOMAIN) location->domain.device = device;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemImportFromShareableHandle, , 10020, struct physical **handle, void *descriptor,
           int type) {
    BEGIN_CALL();
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(type == POSIX_DESCRIPTOR, NOT_SUPPORTED);
    struct contents contents;
    TRY(attach_contents(&contents, (intptr_t)descriptor));
    CUresult result = import(handle, contents);
    if (result) drop_contents(&contents);
    return result;
}

/* The handle stands for the whole allocation, wherever in it the address lies. */
DRIVER_API(cuIpcGetMemHandle, , 4010, struct ipc_handle *handle, CUdeviceptr address) {
    BEGIN_CALL();
    struct mapping *mapping = mapping_at(address);
    REQUIRE(handle && mapping && is_plain(mapping), INVALID_VALUE);
    struct label label = label_for(mapping->owner, mapping->buffer_id, mapping->size);
    TRY(share_contents(mapping->contents, label));
    *handle = (struct ipc_handle){
        .maker = label.maker,
        .buffer_id = label.buffer_id,
        .descriptor = mapping->contents->file->descriptor,
    };
    return CUDA_SUCCESS;
}

static CUresult attach_to_maker(struct contents *contents, struct ipc_handle handle) {
    int pid = 0;
    EACH_PROCESS(process)
        if (process->serial == handle.maker) pid = live_pid(process);
    int descriptor = pid > 0 ? refer_to_file(pid, handle.descriptor) : -1;
    REQUIRE(descriptor >= 0, INVALID_HANDLE);
    CUresult result = attach_contents(contents, descriptor);
    syscall(SYS_close, descriptor);
    return result;
}

static CUresult map_opened(const struct opened *wanted, struct contents contents, unsigned flags,
                           CUdeviceptr *address) {
    const struct label *label = contents.file->label;
    /* The maker may have freed the memory, and have the descriptor for other memory now. */
    REQUIRE(label->maker == wanted->handle.maker, INVALID_HANDLE);
    REQUIRE(label->buffer_id == wanted->handle.buffer_id, INVALID_HANDLE);
    CUdevice owner, device = wanted->context->device;
    TRY(device_of(label, &owner));
    REQUIRE(owner == device || flags == LAZY_PEER_ACCESS, PEER_ACCESS_UNSUPPORTED);
    *address = new_address(round_up(label->size, PAGE), PAGE);
    struct mapping *mapping = new_mapping(*address, label->size, BY_IPC, owner);
    mapping->own_contents = contents;
    mapping->context = wanted->context;
    grant_usual_rights(mapping);
    set_right(mapping, device, READ_WRITE);
    struct opened *opened = new_object(OPENED, *address, sizeof *opened);
    *opened = (struct opened){opened->object, wanted->handle, wanted->context, 1};
    return CUDA_SUCCESS;
}

static bool is_same(void *object, void *argument) {
    const struct opened *a = object, *b = argument;
    return a->context == b->context && !memcmp(&a->handle, &b->handle, sizeof a->handle);
}

DRIVER_API(cuIpcOpenMemHandle, _v2, 11000, CUdeviceptr *address, struct ipc_handle handle,
           unsigned flags) {
    BEGIN_CALL();
    REQUIRE(address && flags <= LAZY_PEER_ACCESS, INVALID_VALUE);
    struct opened wanted = {.handle = handle};
    TRY(current_context(&wanted.context));
    REQUIRE(handle.maker != self->serial, INVALID_CONTEXT);
    struct opened *already = search_objects(OPENED, is_same, &wanted);
    if (already) {
        already->count++;
        *address = already->object.key;
        return CUDA_SUCCESS;
    }
    struct contents contents;
    TRY(attach_to_maker(&contents, handle));
    CUresult result = map_opened(&wanted, contents, flags, address);
    if (result) drop_contents(&contents);
    return result;
}

DRIVER_API(cuIpcOpenMemHandle, , 4010, CUdeviceptr *address, struct ipc_handle handle,
           unsigned flags) {
    return cuIpcOpenMemHandle_v2(address, handle, flags);
}

static void close_opened(struct opened *opened) {
    delete_mapping(mapping_at(opened->object.key));
    delete_object(opened);
}

DRIVER_API(cuIpcCloseMemHandle, , 4010, CUdeviceptr address) {
    BEGIN_CALL();
    struct opened *opened = find_object(OPENED, address);
    REQUIRE(opened, INVALID_VALUE);
    if (!--opened->count) close_opened(opened);
    return CUDA_SUCCESS;
}

static bool close_if_of(void *object, void *context) {
    struct opened *opened = object;
    if (opened->context == context) close_opened(opened);
    return false;
}

void close_all_opened_by(struct context *context) { search_objects(OPENED, close_if_of, context); }
