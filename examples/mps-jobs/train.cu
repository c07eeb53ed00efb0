// Trains an ensemble of 24 small networks, which keeps about a fifth of an H100's SMs busy.
// Usage: train RATE SEED [EPOCHS]. It fails unless the GPU agrees with the CPU and the loss falls.

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "network.cuh"

constexpr int NETWORKS = 24;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    std::fprintf(stderr, "train: %s\n", otherwise);
    std::exit(1);
}

static void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

template <typename T> static T *upload(const std::vector<T> &values) {
    T *copy;
    check(cudaMalloc(&copy, values.size() * sizeof(T)));
    check(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return copy;
}

static float epoch_on_cpu(Unit *units, const std::vector<Sample> &samples, float rate) {
    float loss = 0;
    for (const Sample &sample : samples) {
        float activations[UNITS], error = -sample.target;
        for (int u = 0; u < UNITS; u++) {
            activations[u] = activate(units[u], sample);
            error += activations[u] * units[u].out;
        }
        for (int u = 0; u < UNITS; u++) descend(units[u], sample, activations[u], rate * error);
        loss += error * error;
    }
    return loss / SAMPLES;
}

static float mean(const std::vector<float> &losses) {
    return std::accumulate(losses.begin(), losses.end(), 0.0f) / losses.size();
}

int main(int argc, char **argv) {
    require(argc == 3 || argc == 4, "usage: train RATE SEED [EPOCHS]");
    float rate = std::atof(argv[1]);
    std::mt19937 random(std::atoi(argv[2]));
    int epochs = argc == 4 ? std::atoi(argv[3]) : 2000;
    require(rate > 0 && epochs > 1, "RATE must be above 0, and EPOCHS above 1");

    std::uniform_real_distribution<float> uniform(-1, 1);
    std::vector<Sample> samples(SAMPLES);
    for (Sample &sample : samples) {
        for (float &input : sample.input) input = uniform(random);
        sample.target = std::sin(2 * (sample.input[0] + sample.input[1])) + sample.input[2];
    }
    std::vector<Unit> units(NETWORKS * UNITS);
    for (Unit &unit : units) {
        for (float &weight : unit.in) weight = 0.25f * uniform(random);
        unit.out = 0.1f * uniform(random);
    }

    std::vector<float> losses(NETWORKS);
    Unit *gpu_units = upload(units);
    Sample *gpu_samples = upload(samples);
    float *gpu_losses = upload(losses);
    auto train = [&](int count) {
        for (int epoch = 0; epoch < count; epoch++)
            train_epoch<<<NETWORKS, UNITS>>>(gpu_units, gpu_samples, rate, gpu_losses);
        check(cudaGetLastError());
        check(cudaMemcpy(losses.data(), gpu_losses, NETWORKS * sizeof(float), cudaMemcpyDeviceToHost));
        return mean(losses);
    };

    float first = train(1);
    float expected = epoch_on_cpu(units.data(), samples, rate);
    require(std::fabs(losses[0] - expected) <= 1e-2f * expected, "the GPU and the CPU disagree");

    auto start = std::chrono::steady_clock::now();
    float last = train(epochs - 1);
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    require(last < first, "the loss did not fall");
    std::printf("first_loss=%g loss=%g seconds=%.3f\n", first, last, seconds.count());
}
