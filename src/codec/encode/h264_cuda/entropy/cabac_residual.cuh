// The bins and contexts of the residual (7.3.5.3.3, 9.3.3.1.1.9, 9.3.3.1.3). Each lane takes one of the
// RESIDUAL_BLOCKS, so four lanes share an 8x8 block.
#pragma once

#include "cabac_header.cuh"
#include "cavlc.cuh"

// ctxBlockCat (Table 9-42).
enum {
    LUMA_DC_CATEGORY,
    LUMA_AC_CATEGORY,
    LUMA_4X4_CATEGORY,
    CHROMA_DC_CATEGORY,
    CHROMA_AC_CATEGORY,
    LUMA_8X8_CATEGORY,
};

// Tables 9-34 and 9-40: the first ctxIdx of each element, by category.
TABLE u16 FIRST_SIGNIFICANT[6] = {105, 120, 134, 149, 152, 402};
TABLE u16 FIRST_LAST[6] = {166, 181, 195, 210, 213, 417};
TABLE u16 FIRST_LEVEL[6] = {227, 237, 247, 257, 266, 426};

// Table 9-43: ctxIdxInc of significant_coeff_flag and last_significant_coeff_flag in an 8x8 block.
TABLE u8 SIGNIFICANT_8X8[63] = {
    0, 1, 2, 3,  4,  5,  5,  4, 4, 3, 3,  4,  4, 4, 5,  5,  4,  4,  4,  4,  3, 3,  6,  7,  7, 7,  8,  9,  10, 9,  8,  7,
    7, 6, 11, 12, 13, 11, 6, 7, 8, 9, 14, 10, 9, 8, 6, 11, 12, 13, 11, 6, 9, 14, 10, 9, 11, 12, 13, 11, 14, 10, 12,
};
DEVICE int last_8x8(int position) {
    return position < 16 ? min(position, 1) : position < 48 ? max(position / 8 - 1, 2) : position / 4 - 7;
}

// One lane's share of the residual.
struct Part {
    bool sent;
    int category;
    // Which quarter of an 8x8 block this is, or zero.
    int quarter;
    // One bit for each level that is not zero.
    u32 mask;
    // The same for the positions that the significance map sends.
    u32 mapped;
    // How many levels in the later quarters, which are sent first, have a magnitude of one and of more.
    int later_ones;
    int later_larger;
};

DEVICE bool is_luma(int block) { return block >= LUMA && block < CHROMA_DC; }

// Copies this lane's levels to `levels`. The whole warp must call it.
DEVICE Part load_part(const CodedPicture &picture, const Neighbourhood &around, Levels &levels) {
    const Macroblock &own = *around.own;
    int block = lane_index();
    Part part = {block_is_sent(own, block)};
    if (part.sent && own.blocks >> block & 1) {
        levels = picture.levels[around.pos.index * RESIDUAL_BLOCKS + block];
        part.mask = nonzero_mask(levels);
    }
    part.category = block == LUMA_DC      ? LUMA_DC_CATEGORY
                    : block >= CHROMA_AC  ? CHROMA_AC_CATEGORY
                    : block >= CHROMA_DC  ? CHROMA_DC_CATEGORY
                    : own.transform_8x8   ? LUMA_8X8_CATEGORY
                    : own.type == I_16X16 ? LUMA_AC_CATEGORY
                                          : LUMA_4X4_CATEGORY;
    bool shared = part.category == LUMA_8X8_CATEGORY;
    if (own.transform_8x8) {
        u32 counts = 0;
        ROLLED for (u32 rest = part.mask; rest; rest &= rest - 1)
            counts += abs(levels.at[__ffs(rest) - 1]) == 1 ? 1 : 1 << 16;
        u32 sums = prefix_sum(counts), later = shuffle(sums, (block - LUMA | 3) + LUMA & 31) - sums;
        if (shared) part.quarter = block - LUMA & 3, part.later_ones = later & 0xffff, part.later_larger = later >> 16;
    }
    // The map ends at the last level, and never includes the block's last position.
    u32 reached = part.later_ones + part.later_larger ? 0xffff : (1 << 32 - __clz(part.mask)) - 1;
    u32 allowed = part.category == CHROMA_DC_CATEGORY ? 7 : shared && part.quarter < 3 ? 0xffff : 0x7fff;
    part.mapped = reached & allowed & ~first_step(block, own.type);
    return part;
}

DEVICE bool has_flag(const Part &part) { return part.sent && part.category != LUMA_8X8_CATEGORY; }

// coded_block_flag of a block as the contexts see it.
DEVICE bool is_coded(const Macroblock &macroblock, int block) {
    if (macroblock.type == I_PCM) return true;
    if (macroblock.transform_8x8 && is_luma(block)) return macroblock.cbp >> (block - LUMA) / 4 & 1;
    return macroblock.blocks >> block & 1;
}

DEVICE int flag_context(const Neighbourhood &around, int block, int category) {
    int x = 0, y = 0, left = block, top = block;
    if (is_luma(block)) {
        x = block_x(block - LUMA), y = block_y(block - LUMA);
        left = LUMA + block_at(x - 1 & 3, y), top = LUMA + block_at(x, y - 1 & 3);
    } else if (block >= CHROMA_AC) {
        x = block - CHROMA_AC & 1, y = block - CHROMA_AC & 2;
        left = CHROMA_AC + (block - CHROMA_AC ^ 1), top = CHROMA_AC + (block - CHROMA_AC ^ 2);
    }
    bool outside = is_intra(around.own->type);
    bool a = x || around.pos.left ? is_coded(*(x ? around.own : around.left), left) : outside;
    bool b = y || around.pos.top ? is_coded(*(y ? around.own : around.top), top) : outside;
    return 85 + 4 * category + a + 2 * b;
}

// How many bins `put_map` writes.
DEVICE u32 map_bins(const Part &part) { return has_flag(part) + __popc(part.mapped) + __popc(part.mapped & part.mask); }

// coded_block_flag and the significance map.
DEVICE void put_map(BinWriter &sink, const Neighbourhood &around, const Part &part) {
    if (has_flag(part)) put(sink, flag_context(around, lane_index(), part.category), part.mask);
    int significant = FIRST_SIGNIFICANT[part.category], last = FIRST_LAST[part.category];
    int first = __ffs(part.mapped) - 1, end = 32 - __clz(part.mapped);
    int last_level = part.later_ones + part.later_larger ? -1 : highest_bit(part.mask);
    bool large = part.category == LUMA_8X8_CATEGORY;
    ROLLED for (int step = max(first, 0); step < end; step++) {
        int position = 16 * part.quarter + step - first;
        put(sink, significant + (large ? SIGNIFICANT_8X8[position] : position), part.mask >> step & 1);
        if (part.mask >> step & 1) put(sink, last + (large ? last_8x8(position) : position), step == last_level);
    }
}

// coeff_abs_level_minus1 and coeff_sign_flag, from the last level to the first.
template <class Sink> DEVICE void put_levels(Sink &sink, const Part &part, const Levels &levels) {
    int base = FIRST_LEVEL[part.category], ones = part.later_ones, larger = part.later_larger;
    ROLLED for (u32 rest = part.mask; rest; rest ^= 1 << highest_bit(rest)) {
        int level = levels.at[highest_bit(rest)], value = abs(level) - 1;
        // Chroma DC has one context fewer, and too few levels to reach it.
        int others = base + 5 + min(larger, 4);
        put_unary(sink, value, 14, base + (larger ? 0 : min(ones + 1, 4)), others, others);
        if (value >= 14) put_suffix(sink, value - 14, 0);
        put_bypass(sink, level < 0);
        ones += !value, larger += value > 0;
    }
}
