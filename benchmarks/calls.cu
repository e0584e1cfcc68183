// With no argument, prints when its context was ready. With N, holds N other allocations and takes
// turns as turns.py describes; the figure is a call's cost in ns.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <string>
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

static double cost_of(const std::function<void()> &call) {
    const int batch = 4;
    std::vector<double> costs;
    call();
    for (double end = now() + 0.002; costs.empty() || now() < end;) {
        double began = now();
        for (int i = 0; i < batch; i++) call();
        costs.push_back((now() - began) / batch);
    }
    check(cudaDeviceSynchronize());
    std::sort(costs.begin(), costs.end());
    return costs[costs.size() / 2] * 1e9;
}

int main(int count, char **arguments) {
    check(cudaFree(nullptr));
    if (count == 1) return printf("%f\n", now()) < 0;
    void *block;
    size_t free, total;
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    for (int i = atoi(arguments[1]); i--;) check(cudaMalloc(&block, 4096));
    auto async = [&](size_t size) {
        check(cudaMallocAsync(&block, size, stream));
        check(cudaFreeAsync(block, stream));
    };
    auto plain = [&](size_t size) {
        check(cudaMalloc(&block, size));
        check(cudaFree(block));
    };
    std::map<std::string, std::function<void()>> calls = {
        {"async 1 MiB", [&] { async(1 << 20); }},
        {"async 256 MiB", [&] { async(256 << 20); }},
        {"plain 4 KiB", [&] { plain(4 << 10); }},
        {"plain 64 MiB", [&] { plain(64 << 20); }},
        {"memory info", [&] { check(cudaMemGetInfo(&free, &total)); }},
        {"launch", [&] { nothing<<<1, 1, 0, stream>>>(); }},
    };
    std::string names;
    for (auto &[name, call] : calls) names += ";" + name;
    std::cout << names.substr(1) << std::endl;
    for (std::string name; std::getline(std::cin, name);)
        std::cout << cost_of(calls.at(name)) << std::endl;
}
