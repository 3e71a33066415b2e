// Rung tuned for many columns, of mul_mat and of mul_mat_id. The type of the weights chooses the tile's loop.
#include "mul_mat/sizes.cuh"
#include "mul_mat/work.cuh"

#if FLOATS
#include "mul_mat/float_tiles.cuh"
__device__ inline void multiply(const Work& work) { multiply_float_tile(work.weights, work.columns, work.results); }
#else
#include "mul_mat/half_tiles.cuh"
#if QUANTIZED
typedef QuantizedRows<TYPE, TILE_ROWS, UNIT> Weights;
#else
typedef HalfRows<TILE_ROWS, UNIT> Weights;
#endif
__device__ inline void multiply(const Work& work) { multiply_tile(Weights{work.weights}, work.columns, work.results); }
#endif

#if !EXPERTS
// The grid goes through dst in bands of a few tiles of columns. The blocks that run at one time then share both their
// rows and their columns, and all but the first to ask find them in the L2 cache.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT)
mul_mat_tiled(Product p, Extent band, Extent row_tiles, Extent bands, const float* scales) {
    uint32_t number = blockIdx.x;
    const int in_band = take(number, band), i0 = take(number, row_tiles) * TILE_ROWS;
    const int i1 = (take(number, bands) * band.ne + in_band) * TILE_COLUMNS;
    if (i1 < p.ne11) multiply(work_at(p, scales, i0, i1, number));
}
#else
#include "mul_mat/runs.cuh"

// src1 holds the columns sorted by expert, and a block takes one run of them. `offsets` leads each back to its row of dst.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT)
mul_mat_id_tiled(Product p, Extent n_runs, const float* scales, const Run* runs, const int64_t* offsets) {
    uint32_t number = blockIdx.x;
    const Run run = runs[take(number, n_runs)];
    if (run.count <= 0) return;

    const int i0 = number * TILE_ROWS, rows = p.ne01 - i0;
    const Results results{p.dst.data + 4ll * i0, 0, rows, run.count, scales ? scales + run.first : nullptr, offsets + run.first};
    if (run.expert == NO_EXPERT) {
        for (int n = threadIdx.x; n < run.count * (TILE_ROWS / 2); n += TILE_THREADS) {
            results(n % (TILE_ROWS / 2) * 2, n / (TILE_ROWS / 2), nanf(""), nanf(""));
        }
        return;
    }
    multiply({{p.src0.row<char>(i0, run.expert), p.src0.nb1, rows, p.ne00},
              {p.src1.row<char>(run.first), p.src1.nb1, run.count, p.ne00},
              results});
}
#endif
