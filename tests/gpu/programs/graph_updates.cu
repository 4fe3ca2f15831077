// graph_updates CASE...
// Each case replays a graph of its own 10,000 times on a thread of its own, and changes it meanwhile. The kernels do not
// commute, so a stale parameter or a wrong order changes the hash. Prints the hashes, and how often each kernel ran.
#include <string>
#include <vector>

#include "common.cuh"

constexpr int REPLAYS = 10'000, WORDS = 256;
__device__ unsigned runs[4];

__device__ void apply(int kernel, unsigned* to, const unsigned* from, unsigned value) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
    unsigned word = to[threadIdx.x] * 31 + from[threadIdx.x];
    for (int round = 0; round < 200; round++) word = (word ^ word >> 13) * 2654435761u + value + kernel;
    to[threadIdx.x] = word;
    if (threadIdx.x == 0) atomicAdd(&runs[kernel], 1);
}

extern "C" __global__ void start(unsigned* to, const unsigned* from, unsigned value) { apply(0, to, from, value); }
extern "C" __global__ void left(unsigned* to, const unsigned* from, unsigned value) { apply(1, to, from, value); }
extern "C" __global__ void right(unsigned* to, const unsigned* from, unsigned value) { apply(2, to, from, value); }
extern "C" __global__ void finish(unsigned* to, const unsigned* from, unsigned value) { apply(3, to, from, value); }

using Kernel = void (*)(unsigned*, const unsigned*, unsigned);

struct KernelNode {
    Kernel kernel;
    unsigned *to, *from;
    unsigned value;
    void* arguments[3];
    cudaKernelNodeParams parameters;

    const cudaKernelNodeParams* get() {
        arguments[0] = &to, arguments[1] = &from, arguments[2] = &value;
        parameters = {(void*)kernel, dim3(1), dim3(WORDS), 0, arguments, nullptr};
        return &parameters;
    }
};

struct Worker {
    unsigned *a, *b, *c, *d;
    cudaStream_t streams[2];
    cudaGraphExec_t executable;

    Worker() {
        CHECK(cudaMalloc(&a, 4 * WORDS * sizeof *a));
        b = a + WORDS, c = b + WORDS, d = c + WORDS;
        for (auto& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaMemsetAsync(a, 1, 4 * WORDS * sizeof *a, streams[0]));
        wait();
    }

    void wait() {
        for (auto stream : streams) CHECK(cudaStreamSynchronize(stream));
    }

    template <typename Change> void replay(bool alternates, Change change) {
        for (int index = 1; index <= REPLAYS; index++) {
            CHECK(cudaGraphLaunch(executable, streams[alternates ? index % 2 : 0]));
            if (index % 7 == 0) wait();
            if (index < REPLAYS - 100) change(index);
        }
        wait();
        CHECK(cudaGraphExecDestroy(executable));
    }

    static cudaGraphNode_t add(cudaGraph_t graph, KernelNode kernel, std::vector<cudaGraphNode_t> after) {
        cudaGraphNode_t node;
        CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), kernel.get()));
        return node;
    }

    // A fork and a join with a memset and a copy, changed by every kind of update.
    void branches() {
        cudaGraph_t graph;
        cudaGraphNode_t memset, copy;
        CHECK(cudaGraphCreate(&graph, 0));
        cudaMemsetParams fill = {d, 0, 5, 4, WORDS / 2, 1};
        CHECK(cudaGraphAddMemsetNode(&memset, graph, nullptr, 0, &fill));
        auto first = add(graph, {start, a, d, 1}, {memset});
        auto one = add(graph, {left, b, a, 2}, {first}), other = add(graph, {right, c, a, 3}, {first});
        auto joined = add(graph, {finish, b, c, 4}, {one, other});
        CHECK(cudaGraphAddMemcpyNode1D(&copy, graph, &joined, 1, d, b, WORDS * 4, cudaMemcpyDeviceToDevice));
        CHECK(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority));
        replay(false, [&](int index) {
            KernelNode changed = {index / 1000 % 2 ? right : left, b, a, unsigned(index)};
            if (index % 50 == 0) CHECK(cudaGraphExecKernelNodeSetParams(executable, one, changed.get()));
            fill.value = index;
            if (index % 130 == 0) CHECK(cudaGraphExecMemsetNodeSetParams(executable, memset, &fill));
            if (index % 170 == 0)
                CHECK(cudaGraphExecMemcpyNodeSetParams1D(executable, copy, d, index % 340 ? b : c, WORDS * 4,
                                                         cudaMemcpyDeviceToDevice));
            if (index % 700 == 0) CHECK(cudaGraphNodeSetEnabled(executable, other, index % 1400 == 0));
            // This has no effect until the next update of the whole graph.
            if (index % 300 == 0) CHECK(cudaGraphKernelNodeSetParams(first, KernelNode{start, a, d, unsigned(index)}.get()));
            cudaGraphExecUpdateResultInfo info;
            if (index % 1100 == 0) CHECK(cudaGraphExecUpdate(executable, graph, &info));
        });
        CHECK(cudaGraphDestroy(graph));
    }

    void child() {
        cudaGraph_t graph, inner;
        cudaGraphNode_t nested;
        CHECK(cudaGraphCreate(&graph, 0));
        CHECK(cudaGraphCreate(&inner, 0));
        add(inner, {finish, b, c, 4}, {add(inner, {left, b, a, 2}, {}), add(inner, {right, c, a, 3}, {})});
        auto first = add(graph, {start, a, b, 1}, {});
        CHECK(cudaGraphAddChildGraphNode(&nested, graph, &first, 1, inner));
        add(graph, {start, d, b, 5}, {nested});
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        CHECK(cudaGraphDestroy(inner));
        CHECK(cudaGraphDestroy(graph));
        replay(false, [](int) {});
    }

    // What a library call of XLA's puts into a child graph: a captured memset, and kernels with programmatic edges.
    cudaGraph_t library_call(unsigned value) { return capture(value, true); }

    // As XLA does when its buffers move, this sets a child graph and the kernels around it, also between any two replays.
    void child_updates() {
        cudaGraph_t graph, inner = library_call(0);
        cudaGraphNode_t nested;
        CHECK(cudaGraphCreate(&graph, 0));
        auto first = add(graph, {start, b, a, 1}, {});
        CHECK(cudaGraphAddChildGraphNode(&nested, graph, &first, 1, inner));
        auto last = add(graph, {finish, d, a, 5}, {nested});
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        CHECK(cudaGraphDestroy(inner));
        replay(false, [&](int index) {
            if (index > 50 && index % 40) return;
            inner = library_call(index);
            CHECK(cudaGraphExecChildGraphNodeSetParams(executable, nested, inner));
            CHECK(cudaGraphDestroy(inner));
            CHECK(cudaGraphExecKernelNodeSetParams(executable, last, KernelNode{finish, d, a, unsigned(index)}.get()));
        });
        CHECK(cudaGraphDestroy(graph));
    }

    // From sm_90, its edges are programmatic.
    cudaGraph_t capture(unsigned value, bool has_memset = false) {
        int major;
        CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
        cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
        attribute.val.programmaticStreamSerializationAllowed = 1;
        cudaLaunchConfig_t config = {dim3(1), dim3(WORDS), 0, streams[0], &attribute, 0};
        CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeThreadLocal));
        if (has_memset) CHECK(cudaMemsetAsync(b, value & 0xff, WORDS, streams[0]));
        for (Kernel kernel : {start, left, right, finish}) {
            CHECK(cudaLaunchKernelEx(&config, kernel, a, (const unsigned*)b, value));
            config.numAttrs = major >= 9;
        }
        cudaGraph_t graph;
        CHECK(cudaStreamEndCapture(streams[0], &graph));
        return graph;
    }

    // Every 500 replays, the graph is captured again for an update or for a new executable graph.
    void captured(bool alternates) {
        cudaGraph_t graph = capture(0);
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        CHECK(cudaGraphDestroy(graph));
        replay(alternates, [&](int index) {
            if (index % 500) return;
            graph = capture(index);
            cudaGraphExecUpdateResultInfo info;
            if (index % 1500) {
                CHECK(cudaGraphExecUpdate(executable, graph, &info));
            } else {
                wait();
                CHECK(cudaGraphExecDestroy(executable));
                CHECK(cudaGraphInstantiate(&executable, graph, 0));
            }
            CHECK(cudaGraphDestroy(graph));
        });
    }

    unsigned long long run(const std::string& name) {
        if (name == "branches") branches();
        else if (name == "child") child();
        else if (name == "child-updates") child_updates();
        else captured(name == "streams"); // Only CUDA's order of one graph's launches keeps the two streams apart.
        std::vector<unsigned> words(4 * WORDS);
        CHECK(cudaMemcpyAsync(words.data(), a, words.size() * 4, cudaMemcpyDeviceToHost, streams[0]));
        wait();
        unsigned long long hash = 0;
        for (unsigned word : words) hash = hash * 1099511628211ull + word;
        return hash;
    }
};

int main(int count, char** arguments) {
    std::vector<Worker> workers(count - 1);
    std::vector<unsigned long long> hashes(count - 1);
    std::vector<std::thread> threads;
    for (int i = 0; i < count - 1; i++) threads.emplace_back([&, i] { hashes[i] = workers[i].run(arguments[i + 1]); });
    for (auto& thread : threads) thread.join();
    for (auto hash : hashes) std::printf("%llx ", hash);
    unsigned ran[4];
    CHECK(cudaMemcpyFromSymbol(ran, runs, sizeof ran));
    std::printf("\n{\"start\": %u, \"left\": %u, \"right\": %u, \"finish\": %u}\n", ran[0], ran[1], ran[2], ran[3]);
}
