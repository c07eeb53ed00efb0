// Arithmetic alone, in many short blocks.
extern "C" __global__ void load(float *sink, int rounds) {
    float a = threadIdx.x, b = blockIdx.x;
#pragma unroll 32
    for (int round = 0; round < rounds; round++) {
        a = a * 0.999f + 1.0f;
        b = b * 0.998f + 2.0f;
    }
    // The sum is never negative, but the compiler must work it out.
    if (a + b < 0) *sink = a + b;
}
