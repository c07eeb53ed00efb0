// One sweep of a 7-point stencil over a cube of n x n x n cells. The faces are left alone.

static inline float relax(const float *cell, long row, long plane) {
    const float neighbours = cell[-1] + cell[1] + cell[-row] + cell[row] + cell[-plane] + cell[plane];
    return 0.4f * cell[0] + 0.1f * neighbours;
}

static inline long smaller(long a, long b) { return a < b ? a : b; }

#define PRAGMA(text) _Pragma(#text)
#define UNROLL(count) PRAGMA(GCC unroll count)

// Works through the cube in columns of tile_x by tile_y cells, so that the three planes of a
// column that are in use stay in the cache.
void stencil(float *restrict out, const float *restrict in, int n) {
    const long row = n, plane = row * n, end = n - 1;
    for (long top = 1; top < end; top += tile_y) {
        for (long left = 1; left < end; left += tile_x) {
            const long bottom = smaller(top + tile_y, end), right = smaller(left + tile_x, end);
            for (long z = 1; z < end; z++) {
                for (long y = top; y < bottom; y++) {
                    const long start = z * plane + y * row;
                    UNROLL(unroll_x)
                    for (long x = left; x < right; x++) out[start + x] = relax(in + start + x, row, plane);
                }
            }
        }
    }
}

void stencil_naive(float *out, const float *in, int n) {
    const long row = n, plane = row * n;
    for (long z = 1; z < n - 1; z++) {
        for (long y = 1; y < n - 1; y++) {
            for (long x = 1; x < n - 1; x++) {
                const long at = z * plane + y * row + x;
                out[at] = relax(in + at, row, plane);
            }
        }
    }
}
