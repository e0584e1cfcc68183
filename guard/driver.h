/* The slice of the CUDA driver's and NVML's interfaces that the guard uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef unsigned long long CUhandle; /* of a virtual-memory allocation */
typedef void *CUcontext, *CUstream, *CUpool, *CUarray, *CUgraph, *CUgraphExec, *CUgraphNode;

enum {
    CUDA_SUCCESS = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_INITIALIZED = 3,
    CUDA_MPS_CONNECTION_FAILED = 805,
    NVML_SUCCESS = 0,
    NVML_UNINITIALIZED = 1,
    LOCATION_DEVICE = 1,
    CAPTURE_RELAXED = 2,
};

#define PER_THREAD_STREAM ((CUstream)2)

/* How the properties of a pool and of a virtual-memory allocation both begin. */
struct placement {
    int allocation_type, handle_types, location_type, location_id;
};

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};

struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

struct allocation_node {
    struct placement placement;
    char rest_of_pool_properties[72];
    const void *access;
    size_t access_count, size;
    CUdeviceptr address;
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

/* A call that takes a stream has a twin for programs built with per-thread default streams. */
#define WITH_PTSZ(X, name, ...) X(name, __VA_ARGS__) X(name##_ptsz, __VA_ARGS__)

#ifdef SPILL
#define SPILL_HOOKS(X)                                                                             \
    WITH_PTSZ(X, cuStreamBeginCapture, CUstream, int)                                              \
    WITH_PTSZ(X, cuStreamBeginCapture_v2, CUstream, int)                                           \
    WITH_PTSZ(X, cuStreamBeginCaptureToGraph, CUstream, CUgraph, void *, void *, size_t, int)      \
    WITH_PTSZ(X, cuStreamEndCapture, CUstream, CUgraph *)                                          \
    X(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)                               \
    X(cuIpcGetMemHandle, void *, CUdeviceptr)                                                      \
    X(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t, int, unsigned long long)
#define SPILL_CALLS(X)                                                                             \
    X(cuCtxSetCurrent, CUcontext)                                                                  \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)         \
    X(cuMemAddressFree, CUdeviceptr, size_t)                                                       \
    X(cuMemSetAccess, CUdeviceptr, size_t, const int *, size_t)                                    \
    X(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)
#else
#define SPILL_HOOKS(X)
#define SPILL_CALLS(X)
#endif

#define CUDA_HOOKS(X)                                                                              \
    SPILL_HOOKS(X)                                                                                 \
    X(cuInit, unsigned)                                                                            \
    X(cuGetProcAddress, const char *, void **, int, uint64_t)                                      \
    X(cuGetProcAddress_v2, const char *, void **, int, uint64_t, int *)                            \
    X(cuDeviceTotalMem_v2, size_t *, CUdevice)                                                     \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                             \
    X(cuDevicePrimaryCtxRelease, CUdevice)                                                         \
    X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                      \
    X(cuDevicePrimaryCtxReset, CUdevice)                                                           \
    X(cuDevicePrimaryCtxReset_v2, CUdevice)                                                        \
    X(cuCtxCreate_v2, CUcontext *, unsigned, CUdevice)                                             \
    X(cuCtxCreate_v3, CUcontext *, void *, int, unsigned, CUdevice)                                \
    X(cuCtxCreate_v4, CUcontext *, void *, unsigned, CUdevice)                                     \
    X(cuCtxDestroy_v2, CUcontext)                                                                  \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
    X(cuMemAllocPitch_v2, CUdeviceptr *, size_t *, size_t, size_t, unsigned)                       \
    X(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)                                          \
    X(cuMemFree_v2, CUdeviceptr)                                                                   \
    X(cuArrayCreate_v2, CUarray *, const struct array_2d *)                                        \
    X(cuArray3DCreate_v2, CUarray *, const struct array_3d *)                                      \
    X(cuMipmappedArrayCreate, CUarray *, const struct array_3d *, unsigned)                        \
    X(cuArrayDestroy, CUarray)                                                                     \
    X(cuMipmappedArrayDestroy, CUarray)                                                            \
    X(cuMemCreate, CUhandle *, size_t, const struct placement *, unsigned long long)               \
    X(cuMemRelease, CUhandle)                                                                      \
    X(cuMemRetainAllocationHandle, CUhandle *, void *)                                             \
    X(cuMemMap, CUdeviceptr, size_t, size_t, CUhandle, unsigned long long)                         \
    X(cuMemUnmap, CUdeviceptr, size_t)                                                             \
    X(cuMemPoolCreate, CUpool *, const struct placement *)                                         \
    X(cuMemPoolDestroy, CUpool)                                                                    \
    WITH_PTSZ(X, cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                 \
    WITH_PTSZ(X, cuMemAllocFromPoolAsync, CUdeviceptr *, size_t, CUpool, CUstream)                 \
    WITH_PTSZ(X, cuMemFreeAsync, CUdeviceptr, CUstream)                                            \
    X(cuGraphInstantiate, CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t)                   \
    X(cuGraphInstantiate_v2, CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t)                \
    X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                     \
    WITH_PTSZ(X, cuGraphInstantiateWithParams, CUgraphExec *, CUgraph, uint64_t *)                 \
    WITH_PTSZ(X, cuGraphUpload, CUgraphExec, CUstream)                                             \
    WITH_PTSZ(X, cuGraphLaunch, CUgraphExec, CUstream)                                             \
    X(cuGraphExecDestroy, CUgraphExec)

#define CUDA_CALLS(X)                                                                              \
    SPILL_CALLS(X)                                                                                 \
    X(cuDeviceGetUuid, uint8_t *, CUdevice)                                                        \
    X(cuDeviceGetAttribute, int *, int, CUdevice)                                                  \
    X(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)                                     \
    X(cuCtxGetCurrent, CUcontext *)                                                                \
    X(cuCtxGetDevice, CUdevice *)                                                                  \
    X(cuCtxPushCurrent_v2, CUcontext)                                                              \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                             \
    X(cuStreamGetCtx, CUstream, CUcontext *)                                                       \
    X(cuStreamIsCapturing, CUstream, int *)                                                        \
    X(cuStreamSynchronize, CUstream)                                                               \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                    \
    X(cuDeviceGetMemPool, CUpool *, CUdevice)                                                      \
    X(cuDeviceGetDefaultMemPool, CUpool *, CUdevice)                                               \
    X(cuMemPoolGetAttribute, CUpool, int, uint64_t *)                                              \
    X(cuMemPoolTrimTo, CUpool, size_t)                                                             \
    X(cuDeviceGetGraphMemAttribute, CUdevice, int, uint64_t *)                                     \
    X(cuDeviceGraphMemTrim, CUdevice)                                                              \
    X(cuGraphGetNodes, CUgraph, CUgraphNode *, size_t *)                                           \
    X(cuGraphNodeGetType, CUgraphNode, int *)                                                      \
    X(cuGraphMemAllocNodeGetParams, CUgraphNode, struct allocation_node *)

#define NVML_HOOKS(X)                                                                              \
    X(nvmlDeviceGetMemoryInfo, void *, struct nvml_memory *)                                       \
    X(nvmlDeviceGetMemoryInfo_v2, void *, struct nvml_memory_v2 *)

#define NVML_CALLS(X) X(nvmlDeviceGetUUID, void *, char *, unsigned)

#define EXPORT __attribute__((visibility("default")))

#define DECLARE_HOOK(name, ...) EXPORT int name(__VA_ARGS__);
CUDA_HOOKS(DECLARE_HOOK)
NVML_HOOKS(DECLARE_HOOK)

#define DECLARE_POINTER(name, ...) int (*name)(__VA_ARGS__);
struct cuda {
    CUDA_HOOKS(DECLARE_POINTER)
    CUDA_CALLS(DECLARE_POINTER)
};
struct nvml {
    NVML_HOOKS(DECLARE_POINTER)
    NVML_CALLS(DECLARE_POINTER)
};

/* The real functions. One that the driver lacks, or whose library is not loaded, fails. */
const struct cuda *cuda(void);
const struct nvml *nvml(void);

/* Any real function of the driver, or NULL. */
void *cuda_function(const char *name);
