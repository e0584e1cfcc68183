/* The calls that hand memory to another process or to a device. ipc.c has the legacy ones. */
#include "memory/virtual.h"
#include "moving/atlas.h"
#include "moving/pinning.h"

/* Replaces the program's handle with the driver's. */
static CUresult pin_handle(CUhandle *handle) {
    struct block *block = block_of_handle(*handle);
    CUresult result = block ? pin(block, true) : CUDA_SUCCESS;
    if (block && result == CUDA_SUCCESS) *handle = block->chunks[0].handle;
    return result;
}

CUresult cuMemExportToShareableHandle(void *shared, CUhandle handle, int type,
                                      unsigned long long flags) {
    struct block *block = block_of_handle(handle);
    if (block && !(block->properties.placement.handle_types & type))
        return CUDA_ERROR_INVALID_VALUE;
    return pin_handle(&handle) ?: real()->cuMemExportToShareableHandle(shared, handle, type, flags);
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, int type,
                                       unsigned long long flags) {
    return pin_range(address, size, false)
               ?: real()->cuMemGetHandleForAddressRange(handle, address, size, type, flags);
}

CUresult cuMulticastBindMem(CUhandle group, size_t at, CUhandle handle, size_t offset, size_t size,
                            unsigned long long flags) {
    return pin_handle(&handle)
               ?: real()->cuMulticastBindMem(group, at, handle, offset, size, flags);
}

CUresult cuMulticastBindMem_v2(CUhandle group, CUdevice device, size_t at, CUhandle handle,
                               size_t offset, size_t size, unsigned long long flags) {
    return pin_handle(&handle)
               ?: real()->cuMulticastBindMem_v2(group, device, at, handle, offset, size, flags);
}

CUresult cuMulticastBindAddr(CUhandle group, size_t at, CUdeviceptr address, size_t size,
                             unsigned long long flags) {
    return pin_range(address, size, true)
               ?: real()->cuMulticastBindAddr(group, at, address, size, flags);
}

CUresult cuMulticastBindAddr_v2(CUhandle group, CUdevice device, size_t at, CUdeviceptr address,
                                size_t size, unsigned long long flags) {
    return pin_range(address, size, true)
               ?: real()->cuMulticastBindAddr_v2(group, device, at, address, size, flags);
}

/* Libraries set this before they register memory with a network card. The driver refuses it for
 * chunks, and has the same for a whole context. */
CUresult cuPointerSetAttribute(const void *value, int attribute, CUdeviceptr address) {
    struct mapping *mapping = mapping_at(address);
    if (!mapping || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !value)
        return real()->cuPointerSetAttribute(value, attribute, address);
    bool is_on = *(const char *)value;
    CUresult result = is_on ? pin(mapping->block, false) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS || mapping->origin != PLAIN)
        return result ?: real()->cuPointerSetAttribute(value, attribute, address);
    unsigned flags;
    if (!is_on) return CUDA_SUCCESS;
    return real()->cuCtxGetFlags(&flags) ?: real()->cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS);
}
