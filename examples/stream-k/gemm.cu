// C = A * transpose(B) on tensor cores: half-precision inputs and output, float accumulation.
// A is m x k, B is n x k and C is m x n, all row-major; k is a multiple of 8 and n is even.
//
// The work is one sequence of steps, each a tile_m x tile_n x tile_k product, tile after tile.
// The decompositions (Osama et al., arXiv:2301.03598) differ only in how they divide the steps:
//
//   data_parallel  one block for each tile
//   split_k        a whole number of blocks for each tile
//   stream_k       equal pieces for as many blocks as the GPU holds, wherever the tiles end
//   hybrid         stream_k over the last one to two waves of tiles, and whole tiles for the rest
//
// Blocks that share a tile leave their sums in `partials`, and the last to arrive adds them up.
// No block ever waits for another, so that no grid size can deadlock.

enum Decomposition { data_parallel, split_k, stream_k, hybrid };

typedef unsigned short Half;

constexpr int WARPS_M = tile_m == 256 ? 4 : 2;
constexpr int WARPS_N = tile_n == 256 ? 4 : 2;
constexpr int THREADS = 32 * WARPS_M * WARPS_N;
// A warp's part of a tile, counted in the 16 x 8 x 16 products of one instruction.
constexpr int FRAGMENTS_M = tile_m / WARPS_M / 16;
constexpr int FRAGMENTS_N = tile_n / WARPS_N / 8;
constexpr int SLICES = tile_k / 16;
// Rows move and are stored in chunks of 16 bytes.
constexpr int CHUNKS = tile_k / 8;
constexpr int ROW_BYTES = 16 * CHUNKS;
constexpr int STAGE_BYTES = (tile_m + tile_n) * ROW_BYTES;
// Tiles are numbered down bands of this many rows, so that neighbours share inputs in L2.
constexpr int BAND = 8;

typedef float Sums[FRAGMENTS_M][FRAGMENTS_N][4];

struct Fragments {
    unsigned a[FRAGMENTS_M][4];
    unsigned b[FRAGMENTS_N / 2][4];
};

struct Tile {
    int row, column;
};

__device__ inline Tile tile_at(int number, int rows, int columns) {
    int first_row = number / (BAND * columns) * BAND;
    int within = number % (BAND * columns);
    int height = min(BAND, rows - first_row);
    return {(first_row + within % height) * tile_m, within / height * tile_n};
}

// Permutes a row's chunks so that the same chunk of eight rows lies in eight groups of banks.
__device__ inline unsigned place(int row, int chunk) {
    return row * ROW_BYTES + 16 * (chunk ^ (row / (8 / CHUNKS) % CHUNKS));
}

// Starts copying one step of a matrix. With padding, what lies outside it reads as zero.
template <int ROWS, bool PADDED>
__device__ inline void fetch(unsigned stage, const Half *corner, int rows_left, int step, int k) {
    constexpr int ROWS_AT_ONCE = THREADS / CHUNKS;
    int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    int depth = step * tile_k + 8 * chunk;
    const Half *source = corner + row * k + depth;
#pragma unroll
    for (int below = 0; below < ROWS; below += ROWS_AT_ONCE) {
        bool inside = (!PADDED || row + below < rows_left) && (!pad_k || depth < k);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::
                     "r"(stage + place(row, chunk) + below * ROW_BYTES),
                     "l"(source + below * k), "r"(inside ? 16 : 0));
    }
}

__device__ inline void load_matrices(unsigned (&into)[4], unsigned address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3])
                 : "r"(address));
}

__device__ inline int warp_row() { return threadIdx.x / 32 / WARPS_N * 16 * FRAGMENTS_M; }
__device__ inline int warp_column() { return threadIdx.x / 32 % WARPS_N * 8 * FRAGMENTS_N; }

__device__ inline void load_slice(Fragments &into, unsigned stage, int slice) {
    int lane = threadIdx.x % 32;
    unsigned a = stage + place(warp_row() + lane % 16, 2 * slice + lane / 16);
    unsigned b = stage + tile_m * ROW_BYTES +
                 place(warp_column() + lane % 8 + lane / 16 * 8, 2 * slice + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; i++) load_matrices(into.a[i], a + i * 16 * ROW_BYTES);
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N / 2; j++) load_matrices(into.b[j], b + j * 16 * ROW_BYTES);
}

__device__ inline void multiply_slice(Sums &sums, const Fragments &from) {
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; i++) {
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N; j++) {
            float(&sum)[4] = sums[i][j];
            const unsigned(&a)[4] = from.a[i];
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                           "r"(from.b[j / 2][j % 2 * 2]), "r"(from.b[j / 2][j % 2 * 2 + 1]));
        }
    }
}

__device__ inline void await_oldest_stage() {
    asm volatile("cp.async.wait_group %0;" ::"n"(stages - 2) : "memory");
    __syncthreads();
}

// Adds steps `first` up to `last` of a tile. Copies run stages - 1 steps ahead of the products,
// and each slice is loaded into registers while the one before it is multiplied.
__device__ inline void accumulate(Sums &sums, const Half *a, const Half *b, Tile tile, int first,
                                  int last, int m, int n, int k) {
    extern __shared__ uint4 ring[];
    unsigned start = __cvta_generic_to_shared(ring), end = start + stages * STAGE_BYTES;
    unsigned reading = start, writing = start;
    a += (long long)tile.row * k;
    b += (long long)tile.column * k;
    auto fetch_step = [&](int step) {
        if (step < last) {
            fetch<tile_m, pad_m>(writing, a, m - tile.row, step, k);
            fetch<tile_n, pad_n>(writing + tile_m * ROW_BYTES, b, n - tile.column, step, k);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
        writing = writing + STAGE_BYTES == end ? start : writing + STAGE_BYTES;
    };

    __syncthreads();
#pragma unroll
    for (int ahead = 0; ahead < stages - 1; ahead++) fetch_step(first + ahead);
    await_oldest_stage();
    Fragments fragments[2];
    load_slice(fragments[0], reading, 0);
#pragma unroll 1
    for (int step = first; step < last; step++) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice == SLICES - 1) {
                await_oldest_stage();
                reading = reading + STAGE_BYTES == end ? start : reading + STAGE_BYTES;
            }
            load_slice(fragments[(slice + 1) % 2], reading, (slice + 1) % SLICES);
            if (slice == 0) fetch_step(step + stages - 1);
            multiply_slice(sums, fragments[slice % 2]);
        }
    }
}

// A block has at most two partial tiles: one that another block began, and one that it began.
__device__ inline float4 *partial_of(float *partials, int block, bool began_it) {
    return (float4 *)partials + (2LL * block + began_it) * (tile_m * tile_n / 4) + threadIdx.x;
}

// Returns whether this block arrived last, in which case `sums` now holds the whole tile.
__device__ inline bool combine(Sums &sums, float *partials, int *arrivals, int first, int last) {
    int self = blockIdx.x;
    float4 *own = partial_of(partials, self, self == first);
#pragma unroll
    for (int at = 0; at < FRAGMENTS_M * FRAGMENTS_N; at++) {
        const float(&sum)[4] = sums[at / FRAGMENTS_N][at % FRAGMENTS_N];
        __stcg(own + at * THREADS, make_float4(sum[0], sum[1], sum[2], sum[3]));
    }
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrivals, 1) == last - first)) return false;
    __threadfence();
    // Reset the counter for the next launch.
    if (threadIdx.x == 0) *arrivals = 0;
    for (int peer = first; peer <= last; peer++) {
        if (peer == self) continue;
        const float4 *theirs = partial_of(partials, peer, peer == first);
#pragma unroll
        for (int at = 0; at < FRAGMENTS_M * FRAGMENTS_N; at++) {
            float(&sum)[4] = sums[at / FRAGMENTS_N][at % FRAGMENTS_N];
            float4 part = __ldcg(theirs + at * THREADS);
            sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
        }
    }
    return true;
}

__device__ inline unsigned to_halves(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline void store(Half *c, const Sums &sums, Tile tile, int m, int n) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int eighth = 0; eighth < 2 * FRAGMENTS_M; eighth++) {
        int row = tile.row + warp_row() + 8 * eighth + lane / 4;
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N; j++) {
            int column = tile.column + warp_column() + 8 * j + lane % 4 * 2;
            const float *pair = sums[eighth / 2][j] + eighth % 2 * 2;
            if ((!pad_m || row < m) && (!pad_n || column < n))
                *(unsigned *)(c + (long long)row * n + column) = to_halves(pair[0], pair[1]);
        }
    }
}

__global__ void __launch_bounds__(THREADS)
gemm(Half *c, const Half *a, const Half *b, float *partials, int *arrivals, int m, int n, int k) {
    int rows = (m + tile_m - 1) / tile_m, columns = (n + tile_n - 1) / tile_n;
    int tiles = rows * columns, steps = (k + tile_k - 1) / tile_k, grid = gridDim.x;

    // The first `shared_tiles` are cut into equal pieces; each of the others belongs to one block.
    int shared_tiles = decomposition == data_parallel ? 0 : tiles;
    if (decomposition == hybrid) shared_tiles = tiles % grid ? min(tiles, tiles % grid + grid) : 0;
    long long line = (long long)shared_tiles * steps;
    int pieces = min((long long)grid, line);
    auto piece_start = [&](int block) { return block < pieces ? int(block * line / pieces) : int(line); };
    auto piece_of = [&](int step) { return int(((step + 1LL) * pieces - 1) / line); };

    int at = piece_start(blockIdx.x), piece_end = piece_start(blockIdx.x + 1);
    for (int whole = shared_tiles + blockIdx.x; at < piece_end || whole < tiles;) {
        int number = whole, first = 0, last = steps;
        if (at < piece_end) {
            number = at / steps;
            first = at % steps;
            last = min(steps, first + piece_end - at);
            at += last - first;
        } else {
            whole += grid;
        }
        Tile tile = tile_at(number, rows, columns);
        Sums sums = {};
        accumulate(sums, a, b, tile, first, last, m, n, k);
        bool is_whole = last - first == steps;
        if (is_whole || combine(sums, partials, arrivals + number, piece_of(number * steps),
                                piece_of(number * steps + steps - 1)))
            store(c, sums, tile, m, n);
    }
}
