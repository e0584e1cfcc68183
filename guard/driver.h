/* The slice of the CUDA driver's and NVML's interfaces that the guard uses.
 * tests/guard/test_nvidia_headers.py checks all of it against NVIDIA's headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef unsigned long long CUhandle; /* of a virtual-memory allocation */
typedef void *CUcontext, *CUstream, *CUevent, *CUpool, *CUarray, *CUfunction;
typedef void *CUgraph, *CUgraphExec, *CUgraphNode;

/* Each has the name that NVIDIA gives it. */
enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_DEINITIALIZED = 4,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_NOT_SUPPORTED = 801,
    CUDA_ERROR_MPS_CONNECTION_FAILED = 805,
    NVML_SUCCESS = 0,

    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED = 103,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110,
    CU_DEVICE_ATTRIBUTE_MPS_ENABLED = 133,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID = 134,

    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_ALLOCATION_TYPE_MANAGED = 2,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEM_LOCATION_TYPE_HOST_NUMA = 3,
    CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN = 6,
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    CU_MEMHOSTREGISTER_PORTABLE = 1,
    CU_MEMHOSTREGISTER_DEVICEMAP = 2,
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
    CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH = 6,
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7,
    CU_MEMPOOL_ATTR_USED_MEM_HIGH = 8,

    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    CU_POINTER_ATTRIBUTE_MAPPING_SIZE = 18,
    CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR = 19,
    CU_MEMORYTYPE_DEVICE = 2,

    CU_CTX_SYNC_MEMOPS = 0x80,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT = 1,
    CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT = 2,

    CU_STREAM_MEM_OP_WAIT_VALUE_32 = 1,
    CU_STREAM_MEM_OP_WRITE_VALUE_32 = 2,
    CU_STREAM_WAIT_VALUE_EQ = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT = 2,
    CU_GRAPH_NODE_TYPE_KERNEL = 0,
    CU_GRAPH_NODE_TYPE_MEMCPY = 1,
    CU_GRAPH_NODE_TYPE_MEMSET = 2,
    CU_GRAPH_NODE_TYPE_GRAPH = 4,
    CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10,
    CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD = 2,
    CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH = 4,

    CUDA_ARRAY3D_LAYERED = 0x01,
    CUDA_ARRAY3D_CUBEMAP = 0x04,
    CUDA_ARRAY3D_SPARSE = 0x40,
    CUDA_ARRAY3D_DEFERRED_MAPPING = 0x80,
    CU_AD_FORMAT_UNSIGNED_INT8 = 0x01,
    CU_AD_FORMAT_UNSIGNED_INT16 = 0x02,
    CU_AD_FORMAT_UNSIGNED_INT32 = 0x03,
    CU_AD_FORMAT_SIGNED_INT8 = 0x08,
    CU_AD_FORMAT_SIGNED_INT16 = 0x09,
    CU_AD_FORMAT_SIGNED_INT32 = 0x0a,
    CU_AD_FORMAT_HALF = 0x10,
    CU_AD_FORMAT_FLOAT = 0x20,
    CU_AD_FORMAT_UNORM_INT8X1 = 0xc0,
    CU_AD_FORMAT_UNORM_INT8X4 = 0xc2,
    CU_AD_FORMAT_UNORM_INT16X1 = 0xc3,
    CU_AD_FORMAT_UNORM_INT16X4 = 0xc5,
    CU_AD_FORMAT_SNORM_INT8X1 = 0xc6,
    CU_AD_FORMAT_SNORM_INT8X4 = 0xc8,
    CU_AD_FORMAT_SNORM_INT16X1 = 0xc9,
    CU_AD_FORMAT_SNORM_INT16X4 = 0xcb,
};

#define PER_THREAD_STREAM ((CUstream)2)

struct location {
    int type;
    union {
        int id;
        unsigned char device_of_domain;
    };
};

/* How the properties of a pool and of a virtual-memory allocation both begin. */
struct placement {
    int allocation_type, handle_types;
    struct location location;
};

struct allocation_properties {
    struct placement placement;
    void *windows_metadata;
    unsigned char compression, is_rdma_capable;
    unsigned short usage;
    unsigned char reserved[4];
};

struct pool_properties {
    struct placement placement;
    void *windows_attributes;
    size_t most_bytes;
    unsigned short usage;
    unsigned char reserved[54];
};

struct access {
    struct location location;
    int flags;
};

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};

struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

struct legacy_array_2d {
    unsigned width, height, format, channels;
};

struct legacy_array_3d {
    unsigned width, height, depth, format, channels, flags;
};

struct allocation_node {
    struct pool_properties pool;
    const struct access *access;
    size_t access_count, size;
    CUdeviceptr address;
};

/* How both versions of a kernel node's parameters begin. */
struct kernel_call {
    CUfunction function;
    unsigned sizes[7];
    void **arguments, **extra;
};

struct kernel_node {
    struct kernel_call call;
    CUfunction kernel; /* stands in if the call names no function */
    CUcontext context;
};

struct copy_end {
    size_t x, y, z, level;
    int memory_type;
    void *host;
    CUdeviceptr device;
    void *array, *reserved;
    size_t pitch, height;
};

struct copy_node {
    struct copy_end from, to;
    size_t width, height, depth;
};

struct fill_node {
    CUdeviceptr address;
    size_t pitch;
    unsigned value, element_size;
    size_t width, height;
};

/* How a launch's configuration begins. */
struct launch {
    unsigned sizes[7];
    CUstream stream;
};

struct memory_step {
    int operation;
    CUdeviceptr address;
    uint64_t value;
    unsigned flags;
    uint64_t reserved[2];
};

struct memory_steps {
    CUcontext context;
    unsigned count;
    struct memory_step *steps;
    unsigned flags;
};

struct ipc_handle {
    char bytes[64];
};

/* How the parameters of an instantiation begin. */
struct instantiation {
    uint64_t flags;
};

struct uuid {
    uint8_t bytes[16];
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
#define WITH_PTDS(X, name, ...) X(name, __VA_ARGS__) X(name##_ptds, __VA_ARGS__)

/* In those twins, the null stream stands for the calling thread's own. */
static inline CUstream per_thread(CUstream stream) { return stream ? stream : PER_THREAD_STREAM; }

/* The sizes of a grid, of a block, and of its shared memory. */
#define GRID unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

/* To hook a function, list it here and define it under the same name. None of its parameters may
 * be a floating-point number. */
/* clang-format off */
#define HOOKS(X)                                                                                   \
    X(cuInit, unsigned)                                                                            \
    X(cuGetProcAddress, const char *, void **, int, uint64_t)                                      \
    X(cuGetProcAddress_v2, const char *, void **, int, uint64_t, int *)                            \
    X(cuDeviceTotalMem, unsigned *, CUdevice)                                                      \
    X(cuDeviceTotalMem_v2, size_t *, CUdevice)                                                     \
    X(cuMemGetInfo, unsigned *, unsigned *)                                                        \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                             \
    X(cuDevicePrimaryCtxRelease, CUdevice)                                                         \
    X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                      \
    X(cuDevicePrimaryCtxReset, CUdevice)                                                           \
    X(cuDevicePrimaryCtxReset_v2, CUdevice)                                                        \
    X(cuCtxCreate, CUcontext *, unsigned, CUdevice)                                                \
    X(cuCtxCreate_v2, CUcontext *, unsigned, CUdevice)                                             \
    X(cuCtxCreate_v3, CUcontext *, void *, int, unsigned, CUdevice)                                \
    X(cuCtxCreate_v4, CUcontext *, void *, unsigned, CUdevice)                                     \
    X(cuGLCtxCreate, CUcontext *, unsigned, CUdevice)                                              \
    X(cuGLCtxCreate_v2, CUcontext *, unsigned, CUdevice)                                           \
    X(cuVDPAUCtxCreate, CUcontext *, unsigned, CUdevice, uint32_t, void *)                         \
    X(cuVDPAUCtxCreate_v2, CUcontext *, unsigned, CUdevice, uint32_t, void *)                      \
    X(cuCtxAttach, CUcontext *, unsigned)                                                          \
    X(cuCtxDetach, CUcontext)                                                                      \
    X(cuCtxDestroy, CUcontext)                                                                     \
    X(cuCtxDestroy_v2, CUcontext)                                                                  \
    X(cuGreenCtxCreate, void **, void *, CUdevice, unsigned)                                       \
    X(cuGreenCtxDestroy, void *)                                                                   \
    X(cuMemAlloc, unsigned *, unsigned)                                                            \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
    X(cuMemAllocPitch, unsigned *, unsigned *, unsigned, unsigned, unsigned)                       \
    X(cuMemAllocPitch_v2, CUdeviceptr *, size_t *, size_t, size_t, unsigned)                       \
    X(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)                                          \
    X(cuMemFree, unsigned)                                                                         \
    X(cuMemFree_v2, CUdeviceptr)                                                                   \
    X(cuArrayCreate, CUarray *, const struct legacy_array_2d *)                                    \
    X(cuArrayCreate_v2, CUarray *, const struct array_2d *)                                        \
    X(cuArray3DCreate, CUarray *, const struct legacy_array_3d *)                                  \
    X(cuArray3DCreate_v2, CUarray *, const struct array_3d *)                                      \
    X(cuMipmappedArrayCreate, CUarray *, const struct array_3d *, unsigned)                        \
    X(cuArrayDestroy, CUarray)                                                                     \
    X(cuMipmappedArrayDestroy, CUarray)                                                            \
    X(cuMemCreate, CUhandle *, size_t, const struct allocation_properties *, unsigned long long)   \
    X(cuMemRelease, CUhandle)                                                                      \
    X(cuMemRetainAllocationHandle, CUhandle *, void *)                                             \
    X(cuMemMap, CUdeviceptr, size_t, size_t, CUhandle, unsigned long long)                         \
    X(cuMemUnmap, CUdeviceptr, size_t)                                                             \
    X(cuMemPoolCreate, CUpool *, const struct pool_properties *)                                   \
    X(cuMemPoolDestroy, CUpool)                                                                    \
    X(cuMemGetDefaultMemPool, CUpool *, struct location *, int)                                    \
    X(cuMemGetMemPool, CUpool *, struct location *, int)                                           \
    WITH_PTSZ(X, cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                 \
    WITH_PTSZ(X, cuMemAllocFromPoolAsync, CUdeviceptr *, size_t, CUpool, CUstream)                 \
    WITH_PTSZ(X, cuMemFreeAsync, CUdeviceptr, CUstream)                                            \
    X(cuGraphInstantiate, CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t)                   \
    X(cuGraphInstantiate_v2, CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t)                \
    X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                     \
    WITH_PTSZ(X, cuGraphInstantiateWithParams, CUgraphExec *, CUgraph, struct instantiation *)     \
    X(cuGraphExecUpdate, CUgraphExec, CUgraph, CUgraphNode *, int *)                               \
    X(cuGraphExecUpdate_v2, CUgraphExec, CUgraph, void *)                                          \
    WITH_PTSZ(X, cuGraphUpload, CUgraphExec, CUstream)                                             \
    WITH_PTSZ(X, cuGraphLaunch, CUgraphExec, CUstream)                                             \
    X(cuGraphExecDestroy, CUgraphExec)                                                             \
    WITH_PTSZ(X, cuLaunchKernel, CUfunction, GRID, CUstream, void **, void **)                     \
    WITH_PTSZ(X, cuLaunchCooperativeKernel, CUfunction, GRID, CUstream, void **)                   \
    WITH_PTSZ(X, cuLaunchKernelEx, const struct launch *, CUfunction, void **, void **)            \
    X(cuIpcOpenMemHandle, CUdeviceptr *, struct ipc_handle, unsigned)                              \
    X(cuIpcOpenMemHandle_v2, CUdeviceptr *, struct ipc_handle, unsigned)                           \
    X(cuIpcCloseMemHandle, CUdeviceptr)                                                            \
    X(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)                               \
    X(nvmlDeviceGetMemoryInfo, void *, struct nvml_memory *)                                       \
    X(nvmlDeviceGetMemoryInfo_v2, void *, struct nvml_memory_v2 *)

/* Hooks that only a tenant with MAY_SPILL gets. */
#define SPILL_HOOKS(X)                                                                             \
    WITH_PTSZ(X, cuStreamBeginCapture, CUstream)                                                   \
    WITH_PTSZ(X, cuStreamBeginCapture_v2, CUstream, int)                                           \
    WITH_PTSZ(X, cuStreamBeginCaptureToGraph, CUstream, CUgraph, void *, void *, size_t, int)      \
    WITH_PTSZ(X, cuStreamBeginRecaptureToGraph, CUstream, int, CUgraph, void *, void *)            \
    WITH_PTSZ(X, cuStreamBeginCaptureToCig, CUstream, void *)                                      \
    WITH_PTSZ(X, cuStreamEndCapture, CUstream, CUgraph *)                                          \
    X(cuCtxEnablePeerAccess, CUcontext, unsigned)                                                  \
    X(cuMemSetAccess, CUdeviceptr, size_t, const struct access *, size_t)                          \
    X(cuMemGetAllocationPropertiesFromHandle, struct allocation_properties *, CUhandle)            \
    X(cuMemPoolGetAttribute, CUpool, int, void *)                                                  \
    X(cuMemPoolSetAttribute, CUpool, int, void *)                                                  \
    X(cuMemPoolSetAccess, CUpool, const struct access *, size_t)                                   \
    X(cuMemPoolTrimTo, CUpool, size_t)                                                             \
    X(cuPointerGetAttribute, void *, int, CUdeviceptr)                                             \
    X(cuPointerGetAttributes, unsigned, int *, void **, CUdeviceptr)                               \
    X(cuPointerSetAttribute, const void *, int, CUdeviceptr)                                       \
    X(cuIpcGetMemHandle, struct ipc_handle *, CUdeviceptr)                                         \
    X(cuMemExportToShareableHandle, void *, CUhandle, int, unsigned long long)                     \
    X(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t, int, unsigned long long)         \
    X(cuMulticastBindMem, CUhandle, size_t, CUhandle, size_t, size_t, unsigned long long)          \
    X(cuMulticastBindMem_v2, CUhandle, CUdevice, size_t, CUhandle, size_t, size_t,                 \
      unsigned long long)                                                                          \
    X(cuMulticastBindAddr, CUhandle, size_t, CUdeviceptr, size_t, unsigned long long)              \
    X(cuMulticastBindAddr_v2, CUhandle, CUdevice, size_t, CUdeviceptr, size_t, unsigned long long) \
    X(cuGraphExecKernelNodeSetParams, CUgraphExec, CUgraphNode, const struct kernel_call *)        \
    X(cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode, const struct kernel_node *)     \
    X(cuGraphExecChildGraphNodeSetParams, CUgraphExec, CUgraphNode, CUgraph)                       \
    WITH_PTDS(X, cuMemcpy, CUdeviceptr, CUdeviceptr, size_t)                                       \
    WITH_PTDS(X, cuMemcpyDtoD_v2, CUdeviceptr, CUdeviceptr, size_t)                                \
    WITH_PTDS(X, cuMemcpyHtoD_v2, CUdeviceptr, const void *, size_t)                               \
    WITH_PTDS(X, cuMemcpyDtoH_v2, void *, CUdeviceptr, size_t)                                     \
    WITH_PTSZ(X, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                        \
    WITH_PTSZ(X, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                 \
    WITH_PTSZ(X, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                \
    WITH_PTSZ(X, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                      \
    WITH_PTDS(X, cuMemsetD8_v2, CUdeviceptr, unsigned char, size_t)                                \
    WITH_PTDS(X, cuMemsetD32_v2, CUdeviceptr, unsigned, size_t)                                    \
    WITH_PTSZ(X, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                    \
    WITH_PTSZ(X, cuMemsetD32Async, CUdeviceptr, unsigned, size_t, CUstream)

/* What the guard only calls. */
#define CALLS(X)                                                                                   \
    X(cuDeviceGetUuid, struct uuid *, CUdevice)                                                    \
    X(cuDeviceGetAttribute, int *, int, CUdevice)                                                  \
    X(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)                                     \
    X(cuCtxGetCurrent, CUcontext *)                                                                \
    X(cuCtxSetCurrent, CUcontext)                                                                  \
    X(cuCtxGetDevice, CUdevice *)                                                                  \
    X(cuCtxPushCurrent_v2, CUcontext)                                                              \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                             \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuStreamGetCtx, CUstream, CUcontext *)                                                       \
    X(cuStreamIsCapturing, CUstream, int *)                                                        \
    X(cuStreamSynchronize, CUstream)                                                               \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                    \
    X(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)         \
    X(cuMemAddressFree, CUdeviceptr, size_t)                                                       \
    X(cuDeviceGetMemPool, CUpool *, CUdevice)                                                      \
    X(cuDeviceGetDefaultMemPool, CUpool *, CUdevice)                                               \
    X(cuDeviceGetGraphMemAttribute, CUdevice, int, void *)                                         \
    X(cuDeviceGraphMemTrim, CUdevice)                                                              \
    X(cuGraphGetNodes, CUgraph, CUgraphNode *, size_t *)                                           \
    X(cuGraphNodeGetType, CUgraphNode, int *)                                                      \
    X(cuGraphChildGraphNodeGetGraph, CUgraphNode, CUgraph *)                                       \
    X(cuGraphMemAllocNodeGetParams, CUgraphNode, struct allocation_node *)                         \
    X(cuGraphKernelNodeGetParams_v2, CUgraphNode, struct kernel_node *)                            \
    X(cuGraphMemcpyNodeGetParams, CUgraphNode, struct copy_node *)                                 \
    X(cuGraphMemsetNodeGetParams, CUgraphNode, struct fill_node *)                                 \
    X(cuFuncGetParamInfo, CUfunction, size_t, size_t *, size_t *)                                  \
    X(cuKernelGetParamInfo, CUfunction, size_t, size_t *, size_t *)                                \
    X(cuMemImportFromShareableHandle, CUhandle *, void *, int)                                     \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
    X(cuMemHostUnregister, void *)                                                                 \
    X(cuCtxGetFlags, unsigned *)                                                                   \
    X(cuCtxSetFlags, unsigned)                                                                     \
    X(cuStreamGetId, CUstream, unsigned long long *)                                               \
    X(cuEventCreate, CUevent *, unsigned)                                                          \
    X(cuEventRecord, CUevent, CUstream)                                                            \
    X(cuEventQuery, CUevent)                                                                       \
    X(cuEventSynchronize, CUevent)                                                                 \
    X(cuEventDestroy_v2, CUevent)                                                                  \
    X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                              \
    X(cuMemHostGetDevicePointer_v2, CUdeviceptr *, void *, unsigned)                               \
    X(cuStreamBatchMemOp_v2, CUstream, unsigned, struct memory_step *, unsigned)                   \
    X(cuGraphClone, CUgraph *, CUgraph)                                                            \
    X(cuGraphDestroy, CUgraph)                                                                     \
    X(cuGraphNodeGetDependencies, CUgraphNode, CUgraphNode *, size_t *)                            \
    X(cuGraphAddDependencies, CUgraph, const CUgraphNode *, const CUgraphNode *, size_t)           \
    X(cuGraphRemoveDependencies, CUgraph, const CUgraphNode *, const CUgraphNode *, size_t)        \
    X(cuGraphAddBatchMemOpNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,               \
      const struct memory_steps *)                                                                 \
    X(nvmlDeviceGetUUID, void *, char *, unsigned)

#define ALL_FUNCTIONS(X) HOOKS(X) SPILL_HOOKS(X) CALLS(X)

#define DECLARE(name, ...) int name(__VA_ARGS__);
HOOKS(DECLARE)
SPILL_HOOKS(DECLARE)
/* clang-format on */
