__device__ unsigned mix(unsigned x) { return x * 2654435761u >> 24; }

__global__ void search(unsigned *found, unsigned start) {
    unsigned nonce = start + threadIdx.x;
    if (mix(nonce) == 7) atomicMax(found, nonce);
}

__global__ void score(unsigned *scores, const unsigned *keys) {
    scores[threadIdx.x] = mix(keys[threadIdx.x]);
}
