// A matrix times a batch of tokens, on tensor cores. The loop is mul_mat's. Only its two ends are new: it reads the
// weights as decode has repacked them, so that they are not stored twice, and it can apply SwiGLU to what it stores.
#include "fused/pairs.cuh"
#include "mul_mat/half_tiles.cuh"

#ifndef SWIGLU
#define SWIGLU 0  // a pair has a row of gate and a row of up
#endif

// TILE_ROWS rows of a matrix of `Pair`. A pair is a plane for each piece of each of its rows, with 16 bytes for each block,
// and then a plane of scales. A stage holds two blocks of each plane.
struct PairedRows {
    static constexpr int N_PAIRS = TILE_ROWS / 2, PLANE = 16 * BLOCKS;
    static constexpr int PIECE_BYTES = TILE_ROWS * 2 * PIECES * 16, BYTES = PIECE_BYTES + (BITS <= 8 ? N_PAIRS * 8 : 0);
    Rows pairs;

    // A fragment reads the same piece of eight rows, so those lie side by side. Neighbouring lanes copy two blocks of
    // every other row, and the XOR gives those their own banks too.
    __device__ static int place(uint32_t row, uint32_t block, uint32_t piece) {
        return 16 * ((2 * piece + block) * TILE_ROWS + (row ^ block));
    }

    __device__ void copy(char* stage, int start, int part) const {
        const uint32_t block = (uint32_t)start / QK;
#pragma unroll
        for (int plane = 0; plane < 2 * PIECES; plane++) {
            const int row = plane / PIECES, piece = plane % PIECES, origin = place(row, 0, piece);
            const auto to = [=](uint32_t pair, uint32_t i) { return place(2 * pair + row, i / 16, piece) - origin; };
            copy_span<N_PAIRS, 32, 16>(stage + origin, from(plane), 16 * block, PLANE, (part + plane) % PARTS, to);
        }
        if (BITS > 8) return;
        const auto to = [](uint32_t pair, uint32_t i) { return 8 * pair + i; };
        copy_span<N_PAIRS, 8, 4>(stage + PIECE_BYTES, from(2 * PIECES), 4 * block, 4 * BLOCKS, (part + 1) % PARTS, to);
    }

    __device__ Rows from(int plane) const { return {pairs.data + plane * PLANE, pairs.nb1, pairs.count, pairs.length}; }

    // Two fragments of B, from the 16 rows that start at `first`, which is a multiple of 16. Each address is one of a few
    // that depend on the lane, plus a constant. Written any other way, they took so many registers that some spilled.
    __device__ void load(uint32_t b[4], const char* stage, int, int first, int step) const {
        const uint32_t lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, block = step / 2, sixteen = step % 2;
        const char* rows = stage + 16 * first;
        if (BITS == 16) {
            ldmatrix_x4(b, rows + place(lane / 16 * 8 + lane % 8, block, lane / 8 % 2) + place(0, 0, 2 * sixteen));
            return;
        }
        const char* mine = rows + (BITS == 32 ? place(g, block, t / 2) + t % 2 * 8 : place(g, block, 0) + 2 * t);
        const half* scales = (const half*)(stage + PIECE_BYTES) + 2 * first + g / 2 * 4 + g % 2;
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const int row = n / 2 * 8, eight = n % 2;  // The lane needs elements 2 t and 2 t + 1 of this eight.
            if (BITS == 32) {
                const float2 both = *(const float2*)(mine + place(row, 0, 4 * sixteen + 2 * eight));
                b[n] = pack_halves(both.x, both.y);
                continue;
            }
            const half d = scales[2 * row + 2 * block];
            const uint32_t bytes = spread_pair(mine + place(row, 0, BITS == 8 ? sixteen : 0), 8 * eight);
            if (BITS == 8) b[n] = scaled_halves(bytes ^ 0x00800080, 128, d);  // the quants are signed: the XOR adds 128
            if (BITS == 4) b[n] = scaled_halves((bytes >> 4 * sixteen & 0x000f000f) ^ 0x00080008, 8, d);
        }
    }
};

// `columns` has a row of halves for each token. `scales` is null, or has a factor for each token's results. The tokens'
// rows of dst are `width` floats apart. Neighbouring blocks share their weights, so most find them in the L2 cache.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT)
product(const Pair* matrix, const half* columns, const float* scales, float* dst, int n_pairs, int n_tokens, int width) {
    const int token = blockIdx.x * TILE_COLUMNS, pair = blockIdx.y * (TILE_ROWS / 2);
    const PairedRows weights{{(const char*)(matrix + pair), sizeof(Pair), n_pairs - pair, COLUMNS}};
    const Rows tokens{(const char*)(columns + token * COLUMNS), 2 * COLUMNS, n_tokens - token, COLUMNS};
    if (scales) scales += token;
    dst += token * width;
#if SWIGLU
    multiply_tile(weights, tokens, [&](int r, int c, float4 four) {
        const float s = scales ? __ldg(scales + min(c, tokens.count - 1)) : 1;
        const auto swiglu = [s](float gate, float up) { return __fdividef(s * gate, 1.0f + __expf(-s * gate)) * (s * up); };
        const float2 hidden = make_float2(swiglu(four.x, four.y), swiglu(four.z, four.w));
        if (c < tokens.count && r / 2 < weights.pairs.count) *(float2*)(dst + c * width + pair + r / 2) = hidden;
    });
#else
    const Results results{(char*)(dst + 2 * pair), 4 * width, 2 * weights.pairs.count, tokens.count, scales};
    multiply_tile(weights, tokens, results);
#endif
}
