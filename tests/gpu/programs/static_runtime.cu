// As framework.py, with the CUDA runtime linked statically.
#include <cstdio>

__global__ void mark(char *block) { *block = 1; }

int main() {
    size_t free, total, size;
    if (cudaMemGetInfo(&free, &total) != cudaSuccess) return 1;
    printf("%zu\n", total);
    while (fflush(stdout), scanf("%zu", &size) == 1) {
        char *block;
        cudaError_t result = cudaMalloc(&block, size);
        if (result == cudaSuccess) {
            mark<<<1, 1>>>(block + size - 1);
            result = cudaDeviceSynchronize();
        }
        puts(result == cudaSuccess ? "ok" : result == cudaErrorMemoryAllocation ? "oom" : "failed");
    }
}
