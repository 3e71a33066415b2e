// Rung tuned's tile on tensor cores. It is rung pipelined with three more ideas: larger tiles, fragments that are loaded
// a step before they are multiplied, and quantized weights that stay packed until they reach a register.
#pragma once
#include <string.h>

#include "mul_mat/sizes.cuh"
#include "mul_mat/tile.cuh"
#include "tensor_cores.cuh"

constexpr int DEPTH = 64;          // elements of each row in a slice, which fills one stage of shared memory
constexpr int STEPS = DEPTH / 16;  // mma takes 16 at a time
constexpr int PARTS = STEPS - 1;   // the copies of a slice are spread over the steps before the barrier
static_assert(STAGES >= 2, "one stage is multiplied while another is filled");

// Starts to copy BYTES aligned bytes, or zeros. cp.async has no form for two.
template <int BYTES>
__device__ inline void copy_unit(char* to, const char* from, bool is_inside) {
    if constexpr (BYTES == 16) cp_async(to, from, is_inside);
    else if constexpr (BYTES == 4) cp_async_word(to, from, is_inside);
    else *(uint16_t*)to = is_inside ? *(const uint16_t*)from : 0;
}

// Starts this thread's copies for one part of a slice. It takes SPAN bytes of each of ROWS rows, from byte `offset` on, in
// units of BYTES, and writes zeros from byte `end` of a row on. Byte i of row r goes to `stage + place(r, i)`,
// a pattern that must repeat every eight rows.
template <int ROWS, int SPAN, int BYTES, typename Place>
__device__ inline void copy_span(char* stage, const Rows& rows, uint32_t offset, uint32_t end, int part, Place place) {
    constexpr int LANES = SPAN / BYTES;            // that share a row
    constexpr int AT_ONCE = TILE_THREADS / LANES;  // rows that the block copies in one pass
    constexpr int PASSES = (ROWS + AT_ONCE - 1) / AT_ONCE;
    const uint32_t first = threadIdx.x / LANES, i = threadIdx.x % LANES * BYTES;  // neighbours take neighbouring bytes
    const char* from = rows.row<char>(first) + i + offset;
    const int rows_left = offset + i < end ? rows.count - (int)first : 0;
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int r = pass * AT_ONCE;
        if (pass * PARTS / PASSES != part) continue;            // each part takes its share of the passes
        if (r + AT_ONCE > ROWS && first + r >= ROWS) continue;  // the last pass may have more threads than rows
        // This is place(first + r, i), split into a term for the thread and one that the compiler knows.
        copy_unit<BYTES>(stage + place(first + r % 8, i) + place(r / 8 * 8, 0), from + r * rows.nb1, r < rows_left);
    }
}

// ROWS rows of halves, swizzled in each stage.
template <int ROWS, int UNIT_BYTES>
struct HalfRows {
    static constexpr int BYTES = ROWS * DEPTH * sizeof(half);  // of a stage
    Rows rows;

    __device__ void copy(char* stage, int start, int part) const {
        const auto place = [](uint32_t r, uint32_t i) { return 16 * swizzle<8>(r, i / 16) + i % 16; };
        copy_span<ROWS, 2 * DEPTH, UNIT_BYTES>(stage, rows, 2u * start, 2u * rows.length, part, place);
    }

    // One fragment of A, from the 16 rows that start at `first`, which is a multiple of 16.
    __device__ void load_a(uint32_t a[4], const char* stage, int first, int step) const {
        const int lane = threadIdx.x % 32;
        ldmatrix_x4(a, (const uint4*)stage + 8 * first + swizzle<8>(lane % 16, 2 * step + lane / 16));
    }

    // Two fragments of B, likewise. The stage holds the slice from element `start` on.
    __device__ void load(uint32_t b[4], const char* stage, int start, int first, int step) const {
        const int lane = threadIdx.x % 32;
        ldmatrix_x4(b, (const uint4*)stage + 8 * first + swizzle<8>(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
    }
};

// A half of 1024 or more counts in whole units, so a small integer n in its low bits makes it 1024 + n. That converts two
// integers with one subtraction. `integers` has n in bits 0 to 7 and 16 to 23; the result is d * (n - zero) for each.
__device__ inline uint32_t scaled_halves(uint32_t integers, float zero, half d) {
    uint32_t bits = integers ^ 0x64006400;
    half2 values;
    memcpy(&values, &bits, 4);
    values = __hmul2(__hsub2(values, __float2half2_rn(1024 + zero)), __half2half2(d));
    memcpy(&bits, &values, 4);
    return bits;
}

// Bytes i and i + 1, moved to bits 0 to 7 and 16 to 23. i is even.
__device__ inline uint32_t spread_pair(const void* bytes, int i) {
    return __byte_perm(((const uint16_t*)bytes)[i / 2], 0, 0x4140);
}

// Elements i and i + 1 of the first or the second 16 in a block, as a register of a fragment.
__device__ inline uint32_t two_halves(const q8_0& block, int sixteen, int i) {
    return scaled_halves(spread_pair(block.qs, 16 * sixteen + i) ^ 0x00800080, 128, block.d);  // the XOR adds 128
}

__device__ inline uint32_t two_halves(const q4_0& block, int sixteen, int i) {
    return scaled_halves(spread_pair(block.qs, i) >> 4 * sixteen & 0x000f000f, 8, block.d);
}

// ROWS rows of quantized blocks, which each stage holds as they are. A slice is two blocks: 68 or 36 bytes. If the rows
// are whole aligned chunks of 16 bytes, the stage takes the five or three chunks that the slice lies in.
template <typename Block, int ROWS, int UNIT_BYTES>
struct QuantizedRows {
    static constexpr int SLICE = 2 * sizeof(Block);
    // copy_span needs a power of two, so a slice is copied as a body of 64 or 32 bytes, and a tail with the rest.
    static constexpr int BODY = SLICE - 4, TAIL = UNIT_BYTES == 16 ? 16 : 4;
    static constexpr int PITCH = BODY + 16;  // an odd number of chunks, which gives a fragment's rows banks of their own
    static constexpr int BYTES = ROWS * PITCH;
    Rows rows;

    __device__ static uint32_t offset_of(uint32_t start) { return start / DEPTH * SLICE; }

    // Where row r starts. Each eight rows are interleaved, so that those that are copied together share no banks either.
    __device__ static uint32_t start_of(uint32_t r) {
        constexpr int TOGETHER = 128 / BODY;
        return (r / 8 * 8 + r % TOGETHER * (8 / TOGETHER) + r % 8 / TOGETHER) * PITCH;
    }

    __device__ void copy(char* stage, int start, int part) const {
        const auto place = [](uint32_t r, uint32_t i) { return start_of(r) + i; };
        const uint32_t offset = offset_of(start) / TAIL * TAIL, end = rows.length / QK * sizeof(Block);
        copy_span<ROWS, BODY, UNIT_BYTES>(stage, rows, offset, end, part, place);
        copy_span<ROWS, TAIL, UNIT_BYTES>(stage + BODY, rows, offset + BODY, end, PARTS - 1 - part, place);
    }

    __device__ void load(uint32_t b[4], const char* stage, int start, int first, int step) const {
        const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const Block* row = (const Block*)(stage + offset_of(start) % TAIL + (first + n / 2 * 8) * PITCH + start_of(g));
            b[n] = two_halves(row[step / 2], step % 2, n % 2 * 8 + 2 * t);
        }
    }
};

// Multiplies TILE_ROWS rows of weights by TILE_COLUMNS columns of halves, which are aligned to 16 bytes and padded with
// zeros to whole chunks. It calls store(r, c, four) for rows r to r + 3 of each column c of the tile, inside the
// matrix or not. The launch must give it STAGES * (Weights::BYTES + 128 * TILE_COLUMNS) bytes of shared memory.
template <typename Weights, typename Store>
__device__ inline void multiply_tile(const Weights& weights, const Rows& column_rows, const Store& store) {
    typedef HalfRows<TILE_COLUMNS, 16> Columns;
    constexpr int STAGE_BYTES = Columns::BYTES + Weights::BYTES;
    constexpr int AS = WARP_COLUMNS / 16, BS = WARP_ROWS / 16;  // a warp's fragments of A, and its pairs of those of B
    extern __shared__ __align__(128) char stages[];
    const Columns columns{column_rows};

    const auto copy = [&](int stage, int start, int part) {
        columns.copy(stages + stage * STAGE_BYTES, start, part);
        weights.copy(stages + stage * STAGE_BYTES + Columns::BYTES, start, part);
        if (part == PARTS - 1) cp_async_commit();
    };

    uint32_t a[2][AS][4], b[2][BS][4];  // this step's fragments, and the next one's
    const auto load = [&](int stage, int start, int step) {
        const char* from = stages + stage * STAGE_BYTES;
#pragma unroll
        for (int n = 0; n < BS; n++) weights.load(b[step % 2][n], from + Columns::BYTES, start, warp_row() + 16 * n, step);
#pragma unroll
        for (int n = 0; n < AS; n++) columns.load_a(a[step % 2][n], from + 2 * DEPTH * warp_column(), 16 * n, step);
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) {
#pragma unroll
        for (int part = 0; part < PARTS; part++) copy(stage, stage * DEPTH, part);
    }
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    load(0, 0, 0);

    // Past the end of the rows the copies write zeros, so the last slices need no code of their own.
    float sums[AS][2 * BS][4] = {};
    int reading = 0, writing = STAGES - 1;
#pragma unroll 1
    for (int start = 0; start < column_rows.length; start += DEPTH) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {  // The last fragments of this stage are in registers, so it is free again.
                cp_async_wait<STAGES - 2>();
                __syncthreads();
                writing = reading, reading = reading == STAGES - 1 ? 0 : reading + 1;
            }
            // After a slice's last step comes step 0 of the next slice.
            load(reading, start + (step + 1) / STEPS * DEPTH, (step + 1) % STEPS);
            if (step < PARTS) copy(writing, start + (STAGES - 1) * DEPTH, step);
            // In this zigzag each mma shares a fragment with the one before. On an H100, it is 2 to 3% faster than a loop over r
            // inside one over c.
#pragma unroll
            for (int n = 0; n < AS * 2 * BS; n++) {
                const int r = n / AS, c = r % 2 ? AS - 1 - n % AS : n % AS;
                const uint32_t* pair = b[step % 2][r / 2] + r % 2 * 2;
                mma_m16n8k16(sums[c][r], a[step % 2][c], pair[0], pair[1]);
            }
        }
    }
    cp_async_wait<0>();

    // A lane has two rows of each fragment. Neighbours swap a pair, so that each has four rows of one, to store at once.
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, odd = t % 2;
#pragma unroll
    for (int c = 0; c < 2 * AS; c++) {
#pragma unroll
        for (int r = 0; r < BS; r++) {
            const float *first = sums[c / 2][2 * r] + c % 2 * 2, *second = sums[c / 2][2 * r + 1] + c % 2 * 2;
            const float x = __shfl_xor_sync(0xffffffff, odd ? first[0] : second[0], 1);
            const float y = __shfl_xor_sync(0xffffffff, odd ? first[1] : second[1], 1);
            const float4 four = odd ? make_float4(x, y, second[0], second[1]) : make_float4(first[0], first[1], x, y);
            store(warp_row() + 16 * r + 8 * odd + t / 2 * 4, warp_column() + 8 * c + g, four);
        }
    }
}
