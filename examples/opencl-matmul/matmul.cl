// C = A * B for square matrices, through tiles in local memory. Any n will do.

#define DEPTH 16
#define TILE_HEIGHT (block_size_y * rows_per_item)

// Each work-item computes rows_per_item elements of one column.
__kernel void matmul(__global float *c, __global const float *a, __global const float *b, int n) {
    __local float a_tile[TILE_HEIGHT][DEPTH];
    __local float b_tile[DEPTH][block_size_x];
    const int x = get_local_id(0), y = get_local_id(1);
    const int column = get_global_id(0), top = get_group_id(1) * TILE_HEIGHT;

    float sums[rows_per_item] = {0};
    for (int start = 0; start < n; start += DEPTH) {
        for (int at = y * block_size_x + x; at < TILE_HEIGHT * DEPTH; at += block_size_x * block_size_y) {
            const int row = top + at / DEPTH, k = start + at % DEPTH;
            a_tile[at / DEPTH][at % DEPTH] = row < n && k < n ? a[row * n + k] : 0.0f;
        }
        for (int k = y; k < DEPTH; k += block_size_y) {
            b_tile[k][x] = start + k < n && column < n ? b[(start + k) * n + column] : 0.0f;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++) {
            for (int r = 0; r < rows_per_item; r++) sums[r] += a_tile[y * rows_per_item + r][k] * b_tile[k][x];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int r = 0; r < rows_per_item; r++) {
        const int row = top + y * rows_per_item + r;
        if (row < n && column < n) c[row * n + column] = sums[r];
    }
}

__kernel void matmul_naive(__global float *c, __global const float *a, __global const float *b, int n) {
    const int column = get_global_id(0), row = get_global_id(1);
    if (row >= n || column >= n) return;
    float sum = 0.0f;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
