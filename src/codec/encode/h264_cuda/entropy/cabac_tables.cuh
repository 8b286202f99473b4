// The tables of CABAC's arithmetic coder. A state is twice pStateIdx, plus valMPS.
#pragma once

#include "codec/encode/kernels/warp.cuh"

// Table 9-44: rangeTabLPS, by pStateIdx and qCodIRangeIdx.
TABLE __align__(4) u8 RANGE_LPS[64][4] = {
    {128, 176, 208, 240}, {128, 167, 197, 227}, {128, 158, 187, 216}, {123, 150, 178, 205}, {116, 142, 169, 195},
    {111, 135, 160, 185}, {105, 128, 152, 175}, {100, 122, 144, 166}, {95, 116, 137, 158}, {90, 110, 130, 150},
    {85, 104, 123, 142}, {81, 99, 117, 135}, {77, 94, 111, 128}, {73, 89, 105, 122}, {69, 85, 100, 116},
    {66, 80, 95, 110}, {62, 76, 90, 104}, {59, 72, 86, 99}, {56, 69, 81, 94}, {53, 65, 77, 89},
    {51, 62, 73, 85}, {48, 59, 69, 80}, {46, 56, 66, 76}, {43, 53, 63, 72}, {41, 50, 59, 69},
    {39, 48, 56, 65}, {37, 45, 54, 62}, {35, 43, 51, 59}, {33, 41, 48, 56}, {32, 39, 46, 53},
    {30, 37, 43, 50}, {29, 35, 41, 48}, {27, 33, 39, 45}, {26, 31, 37, 43}, {24, 30, 35, 41},
    {23, 28, 33, 39}, {22, 27, 32, 37}, {21, 26, 30, 35}, {20, 24, 29, 33}, {19, 23, 27, 31},
    {18, 22, 26, 30}, {17, 21, 25, 28}, {16, 20, 23, 27}, {15, 19, 22, 25}, {14, 18, 21, 24},
    {14, 17, 20, 23}, {13, 16, 19, 22}, {12, 15, 18, 21}, {12, 14, 17, 20}, {11, 14, 16, 19},
    {11, 13, 15, 18}, {10, 12, 15, 17}, {10, 12, 14, 16}, {9, 11, 13, 15}, {9, 11, 12, 14},
    {8, 10, 12, 14}, {8, 9, 11, 13}, {7, 9, 11, 12}, {7, 9, 10, 12}, {7, 8, 10, 11},
    {6, 8, 9, 11}, {6, 7, 9, 10}, {6, 7, 8, 9}, {2, 2, 2, 2},
};

// Table 9-45: transIdxLPS.
constexpr u8 AFTER_LPS[64] = {
    0, 0, 1, 2, 2, 4, 4, 5, 6, 7, 8, 9, 9, 11, 11, 12, 13, 13, 15, 15, 16, 16,
    18, 18, 19, 19, 21, 21, 22, 22, 23, 24, 24, 25, 26, 26, 27, 27, 28, 29, 29, 30, 30, 30,
    31, 32, 32, 33, 33, 33, 34, 34, 35, 35, 35, 36, 36, 36, 37, 37, 37, 38, 38, 63,
};

// The state that follows, by the values of the next BINS bins, the first in the lowest bit, and by state.
template <int BINS> struct __align__(16) Transitions {
    u8 after[1 << BINS][128];
};

template <int BINS> __device__ constexpr Transitions<BINS> transitions() {
    Transitions<BINS> table = {};
    for (int values = 0; values < 1 << BINS; values++) {
        for (int state = 0; state < 126; state++) {
            int index = state >> 1, mps = state & 1;
            for (int bin = 0; bin < BINS; bin++) {
                if ((values >> bin & 1) == mps) index += index < 62;
                else if (index) index = AFTER_LPS[index];
                else mps ^= 1;
            }
            table.after[values][state] = 2 * index + mps;
        }
    }
    return table;
}

TABLE Transitions<1> ONE_BIN = transitions<1>();
TABLE Transitions<4> FOUR_BINS = transitions<4>();
