// add_id: dst[i0, i1, i2] = src0[i0, i1, i2] + src1[i0, ids[i1, i2]]. dst may be src0.
// Below rung tuned, dst is contiguous and the ids are trusted.
#include "common.cuh"

// Rung naive: a thread for each row, as a CPU would split the work. A warp's 32 loads land in 32 different rows.
extern "C" __global__ void add_id_naive(const char* src0, const char* src1, const char* ids, float* dst, int64_t ne0,
                                        int64_t ne1, int64_t ne2, int64_t nb01, int64_t nb02, int64_t nb11,
                                        int64_t nb21) {
    const int64_t row = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= ne1 * ne2) return;

    const int64_t i1 = row % ne1;
    const int64_t i2 = row / ne1;
    const int expert = ((const int*)(ids + i2 * nb21))[i1];
    const float* x = (const float*)(src0 + i1 * nb01 + i2 * nb02);  // strides are in bytes
    const float* bias = (const float*)(src1 + expert * nb11);

    for (int64_t i0 = 0; i0 < ne0; i0++) {
        dst[row * ne0 + i0] = x[i0] + bias[i0];
    }
}

// Rung ggml: a block for each row. A warp reads 32 neighbouring floats, so a request needs 4 sectors instead of 32.
extern "C" __global__ void add_id_ggml(const char* src0, const char* src1, const char* ids, float* dst, int64_t ne0,
                                       int64_t ne1, int64_t nb01, int64_t nb02, int64_t nb11, int64_t nb21) {
    const int64_t i1 = blockIdx.x;
    const int64_t i2 = blockIdx.y;
    const int expert = ((const int*)(ids + i2 * nb21))[i1];
    const float* x = (const float*)(src0 + i1 * nb01 + i2 * nb02);
    const float* bias = (const float*)(src1 + expert * nb11);
    float* y = dst + (i2 * ne1 + i1) * ne0;

    for (int64_t i0 = threadIdx.x; i0 < ne0; i0 += blockDim.x) {
        y[i0] = x[i0] + bias[i0];
    }
}

// Rung float4: 16 bytes for each load. That is legal only at a multiple of 16, so other rows keep to single floats.
extern "C" __global__ void add_id_float4(const char* src0, const char* src1, const char* ids, float* dst, int64_t ne0,
                                         int64_t ne1, int64_t nb01, int64_t nb02, int64_t nb11, int64_t nb21) {
    const int64_t i1 = blockIdx.x;
    const int64_t i2 = blockIdx.y;
    const int expert = ((const int*)(ids + i2 * nb21))[i1];
    const float* x = (const float*)(src0 + i1 * nb01 + i2 * nb02);
    const float* bias = (const float*)(src1 + expert * nb11);
    float* y = dst + (i2 * ne1 + i1) * ne0;

    const bool aligned = ((uintptr_t)x | (uintptr_t)bias | (uintptr_t)y) % 16 == 0;
    const int64_t vectors = aligned ? ne0 / 4 : 0;
    for (int64_t v = threadIdx.x; v < vectors; v += blockDim.x) {
        const float4 a = ((const float4*)x)[v];
        const float4 b = ((const float4*)bias)[v];
        ((float4*)y)[v] = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
    }
    for (int64_t i0 = 4 * vectors + threadIdx.x; i0 < ne0; i0 += blockDim.x) {
        y[i0] = x[i0] + bias[i0];
    }
}

// Rung tuned: blocks take equal tiles, whatever the rows. A bias must wait for its id, so all other loads start first.
extern "C" __global__ void add_id_tuned(Shape shape, View<floats> src0, View<floats> src1, View<int> ids,
                                        View<floats> dst, uint32_t n_expert) {
    Place place[ITEMS];
    if (!find_places(place, shape)) return;

    uint32_t expert[ITEMS];  // unsigned, so that a negative id is too large
    bool new_row[ITEMS];     // in a long row, one id serves all of a thread's elements
    floats x[ITEMS], bias[ITEMS];
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
        new_row[k] = k == 0 || place[k].i1 != place[0].i1 || place[k].i2 != place[0].i2;
        expert[k] = new_row[k] ? *ids.at(0, place[k].i1, place[k].i2) : 0;
        x[k] = *src0.at(place[k]);
    }
    __threadfence_block();  // no load may move past this line; the compiler would delay loading x until the id came
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
        if (!new_row[k]) expert[k] = expert[0];
        bias[k] = all_of(nanf(""));
        if (expert[k] < n_expert) bias[k] = *src1.at(place[k].i0, expert[k]);
    }
#pragma unroll
    for (int k = 0; k < ITEMS; k++) *dst.at(place[k]) = x[k] + bias[k];
}
