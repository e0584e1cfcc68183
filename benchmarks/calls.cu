// `start` prints when its context was ready. `calls N` prints the cost of each call in ns, with N
// other allocations live.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <unistd.h>
#include <vector>

__global__ void nothing() {}

static double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void check(cudaError_t result) {
    if (result == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(result));
    exit(1);
}

template <typename Call> static void measure(const char *name, Call call) {
    const int batch = 20;
    std::vector<double> costs;
    for (double end = now() + 0.06; now() < end || costs.size() < 3;) {
        double began = now();
        for (int i = 0; i < batch; i++) call();
        costs.push_back((now() - began) / batch);
    }
    check(cudaDeviceSynchronize());
    std::sort(costs.begin(), costs.end());
    printf("%s: %.0f\n", name, costs[costs.size() / 2] * 1e9);
}

int main(int, char **arguments) {
    check(cudaFree(nullptr));
    if (strcmp(arguments[1], "start") == 0) {
        printf("%f\n", now());
        return 0;
    }
    void *block;
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    for (int i = atoi(arguments[2]); i--;) check(cudaMalloc(&block, 4096));
    for (size_t size : {1 << 20, 256 << 20})
        measure(size >> 21 ? "async 256 MiB" : "async 1 MiB", [&] {
            check(cudaMallocAsync(&block, size, stream));
            check(cudaFreeAsync(block, stream));
        });
    for (size_t size : {4 << 10, 64 << 20})
        measure(size >> 21 ? "plain 64 MiB" : "plain 4 KiB", [&] {
            check(cudaMalloc(&block, size));
            check(cudaFree(block));
        });
    size_t free, total;
    measure("memory info", [&] { check(cudaMemGetInfo(&free, &total)); });
    measure("launch", [&] { nothing<<<1, 1, 0, stream>>>(); });
}
