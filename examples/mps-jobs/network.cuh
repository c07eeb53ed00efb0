// A network with one hidden layer. Each block trains one network, with a thread for each
// hidden unit.

constexpr int INPUTS = 16;
constexpr int UNITS = 128;
constexpr int SAMPLES = 2048;
constexpr int WARP = 32;

struct Sample {
    float input[INPUTS];
    float target;
};

struct Unit {
    float in[INPUTS];
    float out;
};

__host__ __device__ inline float activate(const Unit &unit, const Sample &sample) {
    float sum = 0;
    for (int i = 0; i < INPUTS; i++) sum += unit.in[i] * sample.input[i];
    return tanhf(sum);
}

__host__ __device__ inline void descend(Unit &unit, const Sample &sample, float activation, float step) {
    float back = step * unit.out * (1 - activation * activation);
    for (int i = 0; i < INPUTS; i++) unit.in[i] -= back * sample.input[i];
    unit.out -= step * activation;
}

// One pass of stochastic gradient descent; `losses` gets each network's mean squared error.
__global__ void train_epoch(Unit *units, const Sample *samples, float rate, float *losses) {
    // Samples alternate between two rows, so that one barrier per sample is enough.
    __shared__ float partial[2][UNITS / WARP];
    Unit unit = units[blockIdx.x * UNITS + threadIdx.x];
    float loss = 0;
    for (int s = 0; s < SAMPLES; s++) {
        Sample sample = samples[s];
        float activation = activate(unit, sample);
        float sum = activation * unit.out;
        for (int gap = WARP / 2; gap > 0; gap /= 2) sum += __shfl_xor_sync(~0u, sum, gap);
        if (threadIdx.x % WARP == 0) partial[s % 2][threadIdx.x / WARP] = sum;
        __syncthreads();
        float error = -sample.target;
        for (int w = 0; w < UNITS / WARP; w++) error += partial[s % 2][w];
        descend(unit, sample, activation, rate * error);
        loss += error * error;
    }
    units[blockIdx.x * UNITS + threadIdx.x] = unit;
    if (threadIdx.x == 0) losses[blockIdx.x] = loss / SAMPLES;
}
