// Sums each row of a matrix, with one block for a row. The kernel is a template in a namespace
// and reads no macro: the spec passes the parameters as template arguments.

namespace reduce {

template <typename T> __device__ T sum_over_warp(T value) {
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_down_sync(0xffffffff, value, distance);
    }
    return value;
}

// Each thread keeps several sums, so that several loads are in flight at once.
template <typename T, int Threads, int Sums, bool Shuffle>
__global__ void __launch_bounds__(Threads) rows(T *totals, const T *matrix, int columns) {
    static_assert(Threads >= 32 && (Threads & (Threads - 1)) == 0, "a power of two, in whole warps");
    const T *row = matrix + (size_t)blockIdx.x * columns;
    T sums[Sums] = {};
    for (int first = threadIdx.x; first < columns; first += Threads * Sums) {
#pragma unroll
        for (int at = 0; at < Sums; at++) {
            const int column = first + at * Threads;
            sums[at] += column < columns ? row[column] : T(0);
        }
    }
    T total = 0;
    for (T sum : sums) total += sum;

    __shared__ T partial[Threads];
    if (Shuffle) {
        total = sum_over_warp(total);
        if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = total;
        __syncthreads();
        total = sum_over_warp(threadIdx.x < Threads / 32 ? partial[threadIdx.x] : T(0));
    } else {
        partial[threadIdx.x] = total;
        for (int active = Threads / 2; active > 0; active /= 2) {
            __syncthreads();
            if (threadIdx.x < active) partial[threadIdx.x] = total += partial[threadIdx.x + active];
        }
    }
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

}  // namespace reduce

// One thread for each row.
__global__ void rows_naive(float *totals, const float *matrix, int columns) {
    const size_t row = blockIdx.x;
    double total = 0;
    for (int column = 0; column < columns; column++) total += matrix[row * columns + column];
    totals[row] = total;
}
