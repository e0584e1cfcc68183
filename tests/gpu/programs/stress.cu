// Writes from several threads and streams: kernels, copies, allocations, graphs and fresh captures.
// Every step depends on all before it, so one lost write changes the digest. Talks as train.py does.
#include <atomic>
#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <poll.h>
#include <thread>
#include <vector>

constexpr int THREADS = 4;
constexpr size_t WORDS = 40 << 20;

#define CHECK(call)                                                                                \
    if (cudaError_t result = call) {                                                               \
        fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(result));                    \
        _Exit(1);                                                                                  \
    }

__global__ void stir(unsigned *words, const unsigned *other) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    words[i] = words[i] * 1664525u + (other[WORDS - 1 - i] >> 3) + unsigned(i);
}

struct Lane {
    unsigned *words, *other;
    cudaStream_t stream;
    cudaGraphExec_t graph = nullptr;

    void enqueue() {
        stir<<<WORDS / 256, 256, 0, stream>>>(words, other);
        CHECK(cudaMemcpyAsync(other + 1, words, (WORDS - 1) * 4, cudaMemcpyDefault, stream));
        CHECK(cudaMemsetAsync(other, 7, 4, stream));
    }

    void capture() {
        cudaGraph_t captured;
        if (graph) CHECK(cudaGraphExecDestroy(graph));
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        enqueue();
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        CHECK(cudaStreamEndCapture(stream, &captured));
        CHECK(cudaGraphInstantiate(&graph, captured));
        CHECK(cudaGraphDestroy(captured));
    }

    // Takes some words through memory that it allocates and frees, in each way by turns.
    void detour(unsigned number) {
        void *memory;
        size_t size = (2 + number * 37 % 30) << 20;
        CHECK(number % 2 ? cudaMalloc(&memory, size) : cudaMallocAsync(&memory, size, stream));
        CHECK(cudaMemcpyAsync(memory, words + 5, size, cudaMemcpyDefault, stream));
        CHECK(cudaMemcpyAsync(words, memory, size, cudaMemcpyDefault, stream));
        CHECK(number % 2 ? cudaFree(memory) : cudaFreeAsync(memory, stream));
    }

    void step(int lane, unsigned number) {
        if (lane == 3 || (lane > 0 && !graph)) capture();
        CHECK(cudaMemcpyAsync(other + number * 7919ull % WORDS, &number, 4, cudaMemcpyDefault, stream));
        if (lane == 3) detour(number); // bare, a free must not meet another thread's capture
        for (int i = 0; i < 3; i++) {
            if (lane == 0) enqueue();
            else CHECK(cudaGraphLaunch(graph, stream));
        }
        if (number % 2) CHECK(cudaStreamSynchronize(stream));
    }
};

int main() {
    Lane lanes[THREADS];
    for (Lane &lane : lanes) {
        CHECK(cudaStreamCreateWithFlags(&lane.stream, cudaStreamNonBlocking));
        for (unsigned **block : {&lane.words, &lane.other}) {
            CHECK(cudaMalloc(block, WORDS * 4));
            CHECK(cudaMemsetAsync(*block, 1, WORDS * 4, lane.stream));
        }
    }
    puts("ready");
    fflush(stdout);
    char order[32];
    if (!fgets(order, sizeof order, stdin)) return 1;
    unsigned steps = 0, wanted = order[0] == 'g' ? ~0u : atoi(order);
    std::barrier next(THREADS, [&]() noexcept {
        pollfd input = {0, POLLIN};
        if (++steps, order[0] == 'g' && poll(&input, 1, 0)) wanted = steps;
    });
    {
        std::vector<std::jthread> threads;
        for (int lane = 0; lane < THREADS; lane++)
            threads.emplace_back([&, lane] {
                for (; steps < wanted; next.arrive_and_wait()) lanes[lane].step(lane, steps);
            });
    }
    CHECK(cudaDeviceSynchronize());
    unsigned long long digest = 0;
    std::vector<unsigned> words(WORDS);
    for (Lane &lane : lanes) {
        CHECK(cudaMemcpy(words.data(), lane.words, WORDS * 4, cudaMemcpyDeviceToHost));
        for (unsigned word : words) digest = digest * 1099511628211ull + word;
    }
    printf("%u %llx\n", steps, digest);
}
