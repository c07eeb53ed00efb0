// c = a + b. Memory bandwidth is the limit, so what matters is how the accesses are issued.

struct alignas(sizeof(float) * vector_width) Pack {
    float lane[vector_width];
};

// n must be a multiple of vector_width.
__global__ void vector_add(float *__restrict__ c, const float *__restrict__ a,
                           const float *__restrict__ b, int n) {
    const int packs = n / vector_width;
    const int first = blockIdx.x * block_size_x * packs_per_thread + threadIdx.x;
#pragma unroll
    for (int step = 0; step < packs_per_thread; step++) {
        const int at = first + step * block_size_x;
        if (at < packs) {
            Pack sum = reinterpret_cast<const Pack *>(a)[at];
            const Pack other = reinterpret_cast<const Pack *>(b)[at];
#pragma unroll
            for (int lane = 0; lane < vector_width; lane++) sum.lane[lane] += other.lane[lane];
            reinterpret_cast<Pack *>(c)[at] = sum;
        }
    }
}

__global__ void vector_add_naive(float *c, const float *a, const float *b, int n) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) c[at] = a[at] + b[at];
}
