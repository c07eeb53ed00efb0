// Doubles a matrix and reports its own launch. Some configurations fail, each in its own way.

#if tile_x == 5 && block_size_y == 3
#error this configuration does not compile
#endif

#if block_size_x == 7 && tile_x == 1
__attribute__((reqd_work_group_size(8, 1, 1)))
#endif
__kernel void twice(__global float *out, __global const float *in, __global int *launch, int width, int height) {
    if (get_global_id(0) == 0 && get_global_id(1) == 0) {
        for (int axis = 0; axis < 3; axis++) {
            launch[axis] = get_num_groups(axis);
            launch[3 + axis] = get_local_size(axis);
        }
        launch[6] = grid_size_x;
        launch[7] = grid_size_y;
    }
    // The grid truncates `tile_y`. At 2.5 this covers too few rows, and the output is wrong.
    const int rows = tile_y > 2 ? 1 : (int)tile_y;
    for (int y = get_global_id(1) * rows; y < min(height, (int)(get_global_id(1) + 1) * rows); y++) {
        for (int x = get_global_id(0) * tile_x; x < min(width, (int)(get_global_id(0) + 1) * tile_x); x++) {
            out[y * width + x] = 2 * in[y * width + x];
        }
    }
}
