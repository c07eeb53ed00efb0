// The right answer for gemm.cu, with one thread for each element and no tensor cores.

__device__ inline float widen(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

__global__ void gemm_naive(unsigned short *c, const unsigned short *a, const unsigned short *b,
                           float *, int *, int m, int n, int k) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= m || column >= n) return;
    float sum = 0;
    for (int depth = 0; depth < k; depth++)
        sum += widen(a[(long long)row * k + depth]) * widen(b[(long long)column * k + depth]);
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(c[(long long)row * n + column]) : "f"(sum));
}
