// Writes the slice data (7.3.4) in four kernels. `h264_cavlc` codes each macroblock into a buffer of its own,
// `h264_offsets` finds their bit positions with a prefix sum, `h264_pack` moves them there, and `h264_export`
// copies the slices to the host.
#include "cavlc.cuh"
#include "syntax.cuh"

// The most that a macroblock may take. A.3.1 allows 3200 bits.
const int MAX_MACROBLOCK_BITS = 3520;
// The room for one macroblock: its bits, a skip run, and a share of what ends the slice.
const int MACROBLOCK_WORDS = 112;
const int PCM_BITS = PCM_SAMPLES * 8;
// Set in the length of an I_PCM macroblock, whose samples follow at the next byte boundary.
const u32 PCM_FLAG = 1 << 16;

const int MAX_SLICES = 32;
const int OUTPUT_HEADER_WORDS = 64;

// Mirrors `Buffers` in cavlc.rs.
struct CavlcBuffers {
    // Each macroblock's bits, and how many: none if it is skipped.
    u32 *mb_bits;
    u32 *lengths;
    // For each coded macroblock, its bit position in the slice and the skip run before it.
    uint2 *offsets;
    // The slices, each starting at MACROBLOCK_WORDS times its first macroblock. It is all zero between
    // pictures.
    u32 *packed;
    u32 *slice_bytes;
    // In host memory: the size of each of MAX_SLICES slices, a word that is set if a macroblock is too long,
    // and from OUTPUT_HEADER_WORDS the slices as in `packed`.
    u32 *output;
    // The length of a slice header without first_mb_in_slice. The data starts inside its last byte.
    int header_bits;
};

struct Code {
    u32 value;
    int length;
};

DEVICE Code unsigned_golomb(u32 value) { return {value + 1, unsigned_bits(value)}; }

DEVICE Code type_code(const CodedPicture &picture, const Macroblock &macroblock) {
    bool b_slice = picture.slice_type == B_SLICE;
    int type = macroblock.type, first_intra = b_slice ? 23 : picture.slice_type == P_SLICE ? 5 : 0;
    if (type == I_4X4) return unsigned_golomb(first_intra);
    if (type == I_PCM) return unsigned_golomb(first_intra + 25);
    if (type == I_16X16) {
        return unsigned_golomb(first_intra + 1 + macroblock.luma_mode + 4 * (macroblock.cbp >> 4) +
                               (macroblock.cbp & 15 ? 12 : 0));
    }
    Code code = unsigned_golomb(b_slice ? b_type(macroblock) : type);
    if (type != INTER_8X8) return code;
    // Four times a sub_mb_type of P_L0_8x8.
    if (!b_slice) return {code.value << 4 | 15, code.length + 4};
    ROLLED for (int quadrant = 0; quadrant < 4; quadrant++) {
        Code sub_type = unsigned_golomb(b_sub_type(macroblock, quadrant));
        code = {code.value << sub_type.length | sub_type.value, code.length + sub_type.length};
    }
    return code;
}

DEVICE Code reference_code(const CodedPicture &picture, const Macroblock &macroblock, int list, int quadrant) {
    int count = reference_count(picture, list);
    if (count < 2 || !vector_is_sent(macroblock, list, quadrant)) return {0, 0};
    int reference = reference_of(macroblock.vectors[list][quadrant]);
    return count == 2 ? Code{u32(!reference), 1} : unsigned_golomb(reference);
}

DEVICE Code prediction_code(const CodedPicture &picture, const MbPos &pos, const Macroblock *own, int element) {
    if (own->type == I_4X4) {
        int mode = remaining_mode(picture, pos, own, element);
        return mode < 0 ? Code{1, 1} : Code{u32(mode), 4};
    }
    int list = element >> 3, quadrant = element >> 1 & 3;
    if (!vector_is_sent(*own, list, quadrant)) return {0, 0};
    VectorDifference difference = own->differences[list][quadrant];
    return unsigned_golomb(code_number(element & 1 ? difference.y : difference.x));
}

// This lane's syntax element before the residual.
DEVICE Code header_code(const CodedPicture &picture, const MbPos &pos, const Macroblock *own) {
    int lane = lane_index(), type = own->type;
    if (lane == TYPE_LANE) return type_code(picture, *own);
    if (type == I_PCM) return {0, 0};
    if (lane < PREDICTION_LANES)
        return reference_code(picture, *own, lane - REFERENCE_LANES >> 2, lane - REFERENCE_LANES & 3);
    if (lane < CHROMA_MODE_LANE) return prediction_code(picture, pos, own, lane - PREDICTION_LANES);
    if (lane == CHROMA_MODE_LANE && is_intra(type)) return unsigned_golomb(own->chroma_mode);
    if (lane == PATTERN_LANE && type != I_16X16) return unsigned_golomb(CBP_CODE[type == I_4X4][own->cbp]);
    if (lane == QP_LANE && qp_delta_is_sent(*own)) return unsigned_golomb(code_number(own->qp_delta));
    return {0, 0};
}

// nC (9.2.1).
DEVICE int token_context(const CodedPicture &picture, const MbPos &pos, const Macroblock *own, int block) {
    if (is_chroma_dc(block)) return CHROMA_DC_CONTEXT;
    int slot = total_coeff_index(max(block, int(LUMA))), side = slot < 16 ? 4 : 2;
    bool inner_left = slot & side - 1, inner_top = slot & side * (side - 1);
    int left = inner_left ? own->total_coeff[slot - 1] : pos.left ? own[-1].total_coeff[slot + side - 1] : -1;
    int top = inner_top   ? own->total_coeff[slot - side]
              : pos.top ? own[-picture.columns].total_coeff[slot + side * (side - 1)]
                        : -1;
    return left >= 0 && top >= 0 ? left + top + 1 >> 1 : max(max(left, top), 0);
}

// One warp for each macroblock. A lane writes one element of the header and one residual block.
extern "C" __global__ void __launch_bounds__(32) h264_cavlc(CodedPicture picture, CavlcBuffers buffers) {
    __shared__ u32 words[MACROBLOCK_WORDS];
    __shared__ Levels levels[32];
    MbPos pos = mb_pos(picture, blockIdx.x, blockIdx.y);
    const Macroblock *own = picture.macroblocks + pos.index;
    int lane = lane_index();
    if (own->type == SKIP) {
        if (lane == 0) buffers.lengths[pos.index] = 0;
        return;
    }
    for (int word = lane; word < MACROBLOCK_WORDS; word += 32) words[word] = 0;

    Code header = header_code(picture, pos, own);
    bool sent = block_is_sent(*own, lane);
    int context = sent ? token_context(picture, pos, own, lane) : 0, first = first_step(lane, own->type);
    u32 mask = 0;
    if (own->blocks >> lane & 1) {
        levels[lane] = picture.levels[pos.index * RESIDUAL_BLOCKS + lane];
        mask = nonzero_mask(levels[lane]);
    }
    BitCounter counter = {0};
    if (sent) put_block(counter, levels[lane], mask, first, context);

    // One scan serves both: the header in the high half and the residual in the low half.
    int ends = prefix_sum(header.length << 16 | counter.bits), totals = __shfl_sync(WARP, ends, 31);
    int length = (totals >> 16) + (totals & 0xffff);
    if (length > MAX_MACROBLOCK_BITS) {
        if (lane == 0) buffers.lengths[pos.index] = 0, buffers.output[MAX_SLICES] = 1;
        return;
    }
    __syncwarp();
    BitWriter writer = {words, u32((ends >> 16) - header.length)};
    writer.put(header.value, header.length);
    writer.position = (totals >> 16) + (ends & 0xffff) - counter.bits;
    if (sent) put_block(writer, levels[lane], mask, first, context);
    __syncwarp();
    for (int word = lane; 32 * word < length; word += 32)
        buffers.mb_bits[pos.index * MACROBLOCK_WORDS + word] = words[word];
    if (lane == 0) buffers.lengths[pos.index] = length | (own->type == I_PCM ? PCM_FLAG : 0);
}

// The element of the prefix sum: how consecutive macroblocks advance the bit position. They add `bits`. If one
// is I_PCM, the position is then rounded up to a byte and `aligned_bits` are added; otherwise that is negative.
// `first` and `last` are the first and last macroblocks that are not skipped. The mb_skip_run before `first`
// depends on earlier macroblocks, so `join` adds it.
struct BitSpan {
    bool empty;
    int first;
    int last;
    int bits;
    int aligned_bits;

    __device__ int end() const { return aligned_bits < 0 ? bits : (bits + 7 & ~7) + aligned_bits; }
};

DEVICE BitSpan span_of(int index, u32 length) {
    return {length == 0, index, index, int(length & ~PCM_FLAG), length & PCM_FLAG ? PCM_BITS : -1};
}

DEVICE BitSpan join(const CodedPicture &picture, const BitSpan &a, const BitSpan &b) {
    if (a.empty) return b;
    if (b.empty) return a;
    int bits = (picture.slice_type != I_SLICE ? unsigned_bits(b.first - a.last - 1) : 0) + b.bits;
    if (a.aligned_bits < 0) return {false, a.first, b.last, a.bits + bits, b.aligned_bits};
    return {false, a.first, b.last, a.bits, BitSpan{false, 0, 0, a.aligned_bits + bits, b.aligned_bits}.end()};
}

const int OFFSETS_THREADS = 512;

// One block for each slice. It also writes the slice's last mb_skip_run and its trailing bits.
extern "C" __global__ void __launch_bounds__(OFFSETS_THREADS) h264_offsets(CodedPicture picture, CavlcBuffers buffers) {
    __shared__ BitSpan spans[2][OFFSETS_THREADS];
    int start = picture.first_row(blockIdx.x) * picture.columns,
        end = picture.first_row(blockIdx.x + 1) * picture.columns;
    int thread = threadIdx.x, share = (end - start + blockDim.x - 1) / blockDim.x;
    int from = min(start + thread * share, end), to = min(from + share, end);
    BitSpan header = {false, start - 1, start - 1, buffers.header_bits + unsigned_bits(start) & 7, -1};
    BitSpan own = thread ? span_of(0, 0) : header;
    for (int index = from; index < to; index++)
        own = join(picture, own, span_of(index, __ldg(buffers.lengths + index)));

    int side = 0;
    for (int distance = 1;; distance *= 2, side ^= 1) {
        spans[side][thread] = own;
        __syncthreads();
        if (distance >= int(blockDim.x)) break;
        if (thread >= distance) own = join(picture, spans[side][thread - distance], own);
    }

    own = thread ? spans[side][thread - 1] : header;
    for (int index = from; index < to; index++) {
        u32 length = __ldg(buffers.lengths + index);
        if (length) buffers.offsets[index] = make_uint2(own.end(), index - own.last - 1);
        own = join(picture, own, span_of(index, length));
    }
    if (thread != int(blockDim.x) - 1) return;
    BitWriter writer = {buffers.packed + start * MACROBLOCK_WORDS, u32(own.end())};
    int run = end - own.last - 1;
    if (run) writer.put(run + 1, unsigned_bits(run));
    writer.put(1, 1);
    buffers.slice_bytes[blockIdx.x] = (writer.position + 7) / 8;
}

const int PACK_LANES = 8;

// Eight threads move each macroblock to its place.
extern "C" __global__ void __launch_bounds__(128) h264_pack(CodedPicture picture, CavlcBuffers buffers) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, index = thread / PACK_LANES, lane = thread % PACK_LANES;
    u32 length = index < picture.columns * picture.rows ? buffers.lengths[index] : 0;
    if (!length) return;
    MbPos pos = mb_pos(picture, index % picture.columns, index / picture.columns);
    u32 *slice =
        buffers.packed + picture.first_row(picture.slice_of(pos.row)) * picture.columns * MACROBLOCK_WORDS;
    uint2 offset = buffers.offsets[index];
    BitWriter writer = {slice, offset.x};
    if (picture.slice_type != I_SLICE) writer.put(lane ? 0 : offset.y + 1, unsigned_bits(offset.y));
    u32 bits = length & ~PCM_FLAG;
    for (u32 word = lane; 32 * word < bits; word += PACK_LANES) {
        BitWriter{slice, writer.position + 32 * word}.put(buffers.mb_bits[index * MACROBLOCK_WORDS + word], 32);
    }
    if (!(length & PCM_FLAG)) return;
    for (u32 word = lane; word < PCM_BITS / 32; word += PACK_LANES) {
        BitWriter{slice, (writer.position + bits + 7 & ~7u) + 32 * word}.put(pcm_word(picture, pos, word), 32);
    }
}

// Sends the used part of each slice (the grid's second axis) to the host, and clears it for the next picture.
extern "C" __global__ void __launch_bounds__(128) h264_export(CodedPicture picture, CavlcBuffers buffers) {
    int start = picture.first_row(blockIdx.y) * picture.columns * MACROBLOCK_WORDS;
    u32 bytes = buffers.slice_bytes[blockIdx.y], thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread == 0) buffers.output[blockIdx.y] = bytes;
    for (u32 word = thread; 4 * word < bytes; word += gridDim.x * blockDim.x) {
        buffers.output[OUTPUT_HEADER_WORDS + start + word] = __byte_perm(buffers.packed[start + word], 0, 0x0123);
        buffers.packed[start + word] = 0;
    }
}
