// What a block that computes a tile of dst reads and writes. ops/core/product_tiles.py is the host's half.
// As in ggml, a row is a row of src0, the weights, and a column is a row of src1.
#pragma once
#include "quants.cuh"

#ifndef TYPE
#define TYPE f16  // of src0
#endif
#ifndef UNIT
#define UNIT 16  // bytes in one access to the weights: the most that their alignment allows
#endif
#ifndef STORE_UNIT
#define STORE_UNIT 16  // the same for dst
#endif

// The rows of an input from the tile's first one on.
struct Rows {
    const char* data;
    int64_t nb1;
    int count, length;  // of the rows that are left in the matrix, and of each one in elements

    template <typename T>
    __device__ const T* row(int r) const { return (const T*)(data + r * nb1); }
    __device__ bool has(int r, int i) const { return r < count && i < length; }

    // Outside the matrix a tile is filled with zeros, which add nothing to a sum.
    template <typename T>
    __device__ float element(int r, int i) const { return has(r, i) ? dequantize(row<T>(r), i) : 0; }
};

// The tile of dst.
struct Results {
    char* data;
    int64_t nb1;
    int rows, columns;                 // that are left in the matrix
    const float* scales;               // a factor for each column, or null
    const int64_t* offsets = nullptr;  // each column's distance from `data` in bytes, or null if they are nb1 apart

    __device__ float* column(int c) const { return (float*)(data + (offsets ? __ldg(offsets + c) : c * nb1)); }
    __device__ float scale(int c) const { return scales ? __ldg(scales + min(c, columns - 1)) : 1; }
    __device__ bool has(int r, int c) const { return r < rows && c < columns; }

    // Stores the results of rows r and r + 1 in column c, as far as they are inside the matrix. r is even.
    __device__ void operator()(int r, int c, float first, float second) const {
        float* to = column(min(c, columns - 1)) + r;
        const float s = scale(c);
        first *= s, second *= s;
        if (STORE_UNIT >= 8 && has(r, c)) *(float2*)to = make_float2(first, second);
        if (STORE_UNIT < 8 && has(r, c)) to[0] = first;
        if (STORE_UNIT < 8 && has(r + 1, c)) to[1] = second;
    }

    // The same for rows r to r + 3. r is a multiple of 4.
    __device__ void operator()(int r, int c, float4 four) const {
        if (STORE_UNIT < 16) (*this)(r, c, four.x, four.y), (*this)(r + 2, c, four.z, four.w);
        float4* to = (float4*)(column(min(c, columns - 1)) + r);
        const float s = scale(c);
        if (STORE_UNIT == 16 && has(r, c)) *to = make_float4(s * four.x, s * four.y, s * four.z, s * four.w);
    }
};
