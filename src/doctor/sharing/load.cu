// Arithmetic alone, in many short blocks. It marks each SM that it runs on.
extern "C" __global__ void load(unsigned char *sms, int rounds) {
    float a = threadIdx.x, b = blockIdx.x;
#pragma unroll 32
    for (int round = 0; round < rounds; round++) {
        a = a * 0.999f + 1.0f;
        b = b * 0.998f + 2.0f;
    }
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    // The sum is never negative, but the compiler must work it out.
    if (threadIdx.x == 0 || a + b < 0) sms[sm % 1024] = a + b < 0 ? 2 : 1;
}
