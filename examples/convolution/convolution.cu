// A 2D convolution with a 15x15 filter. The input has a border, so that it is 14 elements wider
// and higher than the output.

constexpr int filter_size = 15;
constexpr int border = filter_size - 1;

__constant__ float filter[filter_size * filter_size];

// The outputs of one block.
constexpr int tile_width = block_size_x * tile_size_x;
constexpr int tile_height = block_size_y * tile_size_y;

// Each thread keeps tile_size_x by tile_size_y sums in registers and walks down the input rows
// that they need, so that an input is read once for all the rows that it adds to. With the loops
// unrolled, each weight is an operand from constant memory.
__global__ void __launch_bounds__(block_size_x * block_size_y)
convolution(float *__restrict__ output, const float *__restrict__ input, int width, int height) {
    // The last blocks are shifted to overlap their neighbours, so no bounds checks are needed.
    const int left = min((int)blockIdx.x * tile_width, width - tile_width);
    const int top = min((int)blockIdx.y * tile_height, height - tile_height);
    const int input_pitch = width + border;
    input += top * input_pitch + left;

#if use_shared
    // Rows that are aligned to 16 bytes let the compiler read four inputs at once.
    constexpr int columns = tile_width + border;
    constexpr int pitch = align_rows ? (columns + 3) / 4 * 4 : columns;
    __shared__ __align__(16) float window[(tile_height + border) * pitch];
    for (int y = threadIdx.y; y < tile_height + border; y += block_size_y) {
#pragma unroll
        for (int start = 0; start < columns; start += block_size_x) {
            const int x = start + threadIdx.x;
            if (x < columns) window[y * pitch + x] = input[y * input_pitch + x];
        }
    }
    __syncthreads();
#else
    const float *window = input;
    const int pitch = input_pitch;
#endif

    // Adjacent columns share most of their inputs; interleaved ones make a warp's accesses dense.
    constexpr int column_step = adjacent_columns ? 1 : block_size_x;
    const int first_column = threadIdx.x * (adjacent_columns ? tile_size_x : 1);
    const int first_row = threadIdx.y * tile_size_y;

    float sums[tile_size_y][tile_size_x] = {};
#pragma unroll
    for (int row = 0; row < tile_size_y + border; row++) {
        const float *inputs = &window[(first_row + row) * pitch + first_column];
#pragma unroll
        for (int tap = 0; tap < filter_size; tap++) {
#pragma unroll
            for (int x = 0; x < tile_size_x; x++) {
                const float value = inputs[x * column_step + tap];
#pragma unroll
                for (int y = 0; y < tile_size_y; y++) {
                    if (row >= y && row - y < filter_size) {
                        sums[y][x] += value * filter[(row - y) * filter_size + tap];
                    }
                }
            }
        }
    }

    output += (top + first_row) * width + left + first_column;
#pragma unroll
    for (int y = 0; y < tile_size_y; y++) {
#pragma unroll
        for (int x = 0; x < tile_size_x; x++) output[y * width + x * column_step] = sums[y][x];
    }
}

// One thread for each output.
__global__ void convolution_naive(float *output, const float *input, int width, int height) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float sum = 0;
#pragma unroll 1
    for (int at = 0; at < filter_size * filter_size; at++) {
        sum += input[(y + at / filter_size) * (width + border) + x + at % filter_size] * filter[at];
    }
    output[y * width + x] = sum;
}
