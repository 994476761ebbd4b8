/* The few driver calls that test_libcuda.py needs. cuda.h checks their names and signatures. */
#include <cuda.h>
#include <string.h>

#define HANDLE(type, n) ((type) (0x7f0000000000ull + (n)))
#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_HANDLE

int context_status, is_capturing, nodes, graphs, parameter_count;

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    *id = 7;
    return context_status;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    REQUIRE(stream == HANDLE(CUstream, 1) && mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    is_capturing = 1;
    nodes = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    REQUIRE(stream == HANDLE(CUstream, 1));
    is_capturing = 0;
    graphs++;
    *graph = HANDLE(CUgraph, 2);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *found, size_t *count) {
    REQUIRE(graph == HANDLE(CUgraph, 2) && *count == 1);
    *found = nodes ? HANDLE(CUgraphNode, 3) : NULL;
    *count = nodes;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters) {
    _Static_assert(sizeof *parameters <= 9 * 8, "the room that libcuda.py gives it");
    REQUIRE(node == HANDLE(CUgraphNode, 3));
    memset(parameters, 0, sizeof *parameters);
    parameters->func = HANDLE(CUfunction, 4);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    REQUIRE(graph == HANDLE(CUgraph, 2));
    graphs--;
    return CUDA_SUCCESS;
}

#ifndef OLD_DRIVER
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    REQUIRE(function == HANDLE(CUfunction, 4) && parameter_count >= 0);
    if (index >= (size_t) parameter_count) return CUDA_ERROR_INVALID_VALUE;
    *offset = 16 * index;
    *size = index + 1;
    return CUDA_SUCCESS;
}
#endif
