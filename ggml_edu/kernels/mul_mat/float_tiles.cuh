// Rung tuned's tile for float32, which tensor cores would round. It is rung registers with three more ideas: more sums
// in each thread, loads of 16 bytes, and the next slice of the rows on its way while this one is multiplied.
#pragma once
#include "mul_mat/sizes.cuh"
#include "mul_mat/tile.cuh"

constexpr int FLOAT_DEPTH = 16;  // elements of each row in a slice

// A slice of ROWS rows in shared memory. It is transposed, so that one load gets the same element of four rows.
template <int ROWS>
struct Slice {
    struct alignas(16) {
        float elements[4][ROWS];
        float padding[8];  // gives the four threads that write to one row different banks
    } quarters[FLOAT_DEPTH / 4];

    __device__ float4 four_rows(int r, int i) const { return *(const float4*)&quarters[i / 4].elements[i % 4][r]; }
};

// A thread's share of a slice, on its way from global to shared memory: four elements from each of a few rows.
template <int ROWS>
struct Share {
    static constexpr int AT_ONCE = TILE_THREADS / 4, PASSES = ROWS / AT_ONCE;
    static_assert(ROWS % AT_ONCE == 0, "every thread must have the same number of rows to copy");
    const float* from[PASSES];
    float4 values[PASSES];

    // A row past the end repeats the last one. Its sums are never stored.
    __device__ Share(const Rows& rows) {
#pragma unroll
        for (int n = 0; n < PASSES; n++) {
            from[n] = rows.row<float>(min(n * AT_ONCE + (int)threadIdx.x / 4, rows.count - 1)) + threadIdx.x % 4 * 4;
        }
    }

    // Starts the loads of the next slice. `left` elements of each row remain.
    __device__ void fetch(int left) {
        left -= threadIdx.x % 4 * 4;
#pragma unroll
        for (int n = 0; n < PASSES; n++) {
            const auto element = [&](int e) { return e < left ? from[n][e] : 0; };
            if (UNIT == 16) values[n] = left > 0 ? *(const float4*)from[n] : make_float4(0, 0, 0, 0);
            else values[n] = make_float4(element(0), element(1), element(2), element(3));
            from[n] += FLOAT_DEPTH;
        }
    }

    __device__ void put(Slice<ROWS>& slice) const {
        auto& to = slice.quarters[threadIdx.x % 4].elements;
#pragma unroll
        for (int n = 0; n < PASSES; n++) {
            const int r = n * AT_ONCE + threadIdx.x / 4;
            to[0][r] = values[n].x, to[1][r] = values[n].y, to[2][r] = values[n].z, to[3][r] = values[n].w;
        }
    }
};

struct FloatStage {
    Slice<TILE_ROWS> weights;
    Slice<TILE_COLUMNS> columns;
};

// Multiplies TILE_ROWS rows of weights by TILE_COLUMNS columns. The launch must give it two stages of shared memory.
template <typename Store>
__device__ inline void multiply_float_tile(const Rows& weight_rows, const Rows& column_rows, const Store& store) {
    constexpr int RS = WARP_ROWS / 32, CS = WARP_COLUMNS / 16;  // a thread has RS x CS squares of 4 x 4 sums
    extern __shared__ FloatStage float_stages[];
    Share<TILE_ROWS> weights(weight_rows);
    Share<TILE_COLUMNS> columns(column_rows);

    // A warp's lanes form 8 x 4 squares. In this order, neighbouring lanes share the address of each 16-byte load, which
    // halves its wavefronts.
    const int lane = threadIdx.x % 32;
    const int first_row = warp_row() + lane / 2 % 8 * 4, first_column = warp_column() + (lane / 16 * 2 + lane % 2) * 4;

    // Puts the slice that has arrived into a stage, and starts to fetch the next one, which has `left` elements to go.
    const auto advance = [&](int stage, int left) {
        weights.put(float_stages[stage].weights), columns.put(float_stages[stage].columns);
        weights.fetch(left), columns.fetch(left);
        __syncthreads();
    };
    weights.fetch(weight_rows.length), columns.fetch(weight_rows.length);
    advance(0, weight_rows.length - FLOAT_DEPTH);

    float w[2][4 * RS], x[2][4 * CS];  // the factors for this element of the rows, and for the next one
    const auto load = [&](int stage, int i) {
        const auto spread = [](float* to, float4 four) { to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w; };
#pragma unroll
        for (int n = 0; n < RS; n++) spread(w[i % 2] + 4 * n, float_stages[stage].weights.four_rows(first_row + 32 * n, i));
#pragma unroll
        for (int n = 0; n < CS; n++) spread(x[i % 2] + 4 * n, float_stages[stage].columns.four_rows(first_column + 16 * n, i));
    };
    load(0, 0);

    float sums[4 * CS][4 * RS] = {};
    int stage = 0;
#pragma unroll 1
    for (int left = weight_rows.length; left > 0; left -= FLOAT_DEPTH) {
#pragma unroll
        for (int i = 0; i < FLOAT_DEPTH; i++) {
            // One barrier is enough: nobody has read the other stage since the last one.
            if (i == FLOAT_DEPTH - 1) advance(stage ^= 1, left - 2 * FLOAT_DEPTH);
            load(stage, (i + 1) % FLOAT_DEPTH);
            // In this zigzag each multiply-add shares a factor with the one before, which saves a read of a register.
#pragma unroll
            for (int n = 0; n < 16 * CS * RS; n++) {
                const int c = n / (4 * RS), r = c % 2 ? 4 * RS - 1 - n % (4 * RS) : n % (4 * RS);
                sums[c][r] += x[i % 2][c] * w[i % 2][r];
            }
        }
    }

#pragma unroll
    for (int c = 0; c < 4 * CS; c++) {
#pragma unroll
        for (int r = 0; r < RS; r++) {
            const float* four = sums[c] + 4 * r;
            store(first_row + 32 * r, first_column + c / 4 * 16 + c % 4, make_float4(four[0], four[1], four[2], four[3]));
        }
    }
}
