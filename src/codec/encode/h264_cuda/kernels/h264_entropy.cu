// Writes the slice data (7.3.4) in four kernels. `h264_cavlc` codes each macroblock into a buffer of its own,
// `h264_offsets` finds their bit positions with a prefix sum, `h264_pack` moves them there, and `h264_export`
// copies the slices to the host.
#include "cavlc.cuh"
#include "intra.cuh"
#include "vectors.cuh"

// The room for one macroblock: its 3200 bits, a skip run, and a share of what ends the slice.
const int MACROBLOCK_WORDS = 104;
const int PCM_BITS = 384 * 8;
// Set in the length of an I_PCM macroblock, whose samples follow at the next byte boundary.
const u32 PCM_FLAG = 1 << 16;

// Mirrors `EntropyBuffers` in arguments.rs.
struct EntropyBuffers {
    // Each macroblock's bits, and how many: none if it is skipped.
    u32 *mb_bits;
    u32 *lengths;
    // For each coded macroblock, its bit position in the slice and the skip run before it.
    uint2 *offsets;
    // The slices, each starting at MACROBLOCK_WORDS times its first macroblock. It is all zero between
    // pictures.
    u32 *packed;
    u32 *slice_bytes;
    // In host memory: 32 sizes of slices, then the slices as in `packed`.
    u32 *output;
    // The length of a slice header without first_mb_in_slice. The data starts inside its last byte.
    int header_bits;
};

struct Code {
    u32 value;
    int length;
};

DEVICE Code unsigned_golomb(u32 value) { return {value + 1, unsigned_bits(value)}; }

DEVICE Code type_code(const Frame &frame, const Macroblock &macroblock) {
    int type = macroblock.motion.type, first_intra = frame.predicted ? 5 : 0;
    if (type == I_4X4) return unsigned_golomb(first_intra);
    if (type == I_PCM) return unsigned_golomb(first_intra + 25);
    if (type == I_16X16) {
        return unsigned_golomb(first_intra + 1 + macroblock.luma_mode + 4 * (macroblock.cbp >> 4) +
                               (macroblock.cbp & 15 ? 12 : 0));
    }
    Code code = unsigned_golomb(type);
    // Four times a sub_mb_type of P_L0_8x8.
    return type == P_8X8 ? Code{code.value << 4 | 15, code.length + 4} : code;
}

DEVICE Code block_mode_code(const Frame &frame, const MbPos &pos, const Macroblock *own, int index) {
    int x = block_x(index), y = block_y(index), at = 4 * y + x, mode = own->block_modes[at];
    int left = x ? own->block_modes[at - 1] : pos.left ? own[-1].block_modes[at + 3] : -1;
    int top = y ? own->block_modes[at - 4] : pos.top ? own[-frame.columns].block_modes[at + 12] : -1;
    int probable = most_probable_mode(left, top);
    return mode == probable ? Code{1, 1} : Code{u32(mode - (mode > probable)), 4};
}

// Element 2n is the x of quadrant n. A partition is sent at its first quadrant.
DEVICE Code vector_code(const Motion &motion, const Neighbours &around, int element) {
    int quadrant = element >> 1, type = motion.type;
    int starts = type == P_16X16 ? 1 : type == P_16X8 ? 5 : type == P_8X16 ? 3 : 15;
    if (!(starts >> quadrant & 1)) return {0, 0};
    Vector v = motion.quadrant[quadrant];
    Vector predicted =
        predict_vector(around, type, quadrant, motion.quadrant[0], motion.quadrant[1], motion.quadrant[2]);
    return unsigned_golomb(signed_code(element & 1 ? y_of(v) - y_of(predicted) : x_of(v) - x_of(predicted)));
}

// The syntax elements before the residual (7.3.5), one for each lane.
DEVICE Code header_code(const Frame &frame, const MbPos &pos, const Macroblock *own,
                        const Neighbours &around) {
    int lane = lane_index(), type = own->motion.type;
    if (lane == 0) return type_code(frame, *own);
    if (type == I_PCM) return {0, 0};
    if (lane <= 16 && type == I_4X4) return block_mode_code(frame, pos, own, lane - 1);
    if (lane <= 8 && type <= P_8X8) return vector_code(own->motion, around, lane - 1);
    if (lane == 17 && type > P_8X8) return unsigned_golomb(own->chroma_mode);
    if (lane == 18 && type != I_16X16) return unsigned_golomb(CBP_CODE[type == I_4X4][own->cbp]);
    // mb_qp_delta is always zero.
    if (lane == 19 && (own->cbp || type == I_16X16)) return {1, 1};
    return {0, 0};
}

DEVICE bool block_is_sent(const Macroblock &macroblock, int block) {
    if (macroblock.motion.type == I_PCM || block >= RESIDUAL_BLOCKS) return false;
    if (block == LUMA_DC) return macroblock.motion.type == I_16X16;
    if (block < CHROMA_DC) return macroblock.cbp >> (block - LUMA) / 4 & 1;
    return macroblock.cbp >> (block < CHROMA_AC ? 4 : 5);
}

// nC (9.2.1).
DEVICE int token_context(const Frame &frame, const MbPos &pos, const Macroblock *own, int block) {
    if (is_chroma_dc(block)) return CHROMA_DC_CONTEXT;
    int slot = total_coeff_index(max(block, int(LUMA))), side = slot < 16 ? 4 : 2;
    bool inner_left = slot & side - 1, inner_top = slot & side * (side - 1);
    int left = inner_left ? own->total_coeff[slot - 1] : pos.left ? own[-1].total_coeff[slot + side - 1] : -1;
    int top = inner_top   ? own->total_coeff[slot - side]
              : pos.top ? own[-frame.columns].total_coeff[slot + side * (side - 1)]
                        : -1;
    return left >= 0 && top >= 0 ? left + top + 1 >> 1 : max(max(left, top), 0);
}

// The sum over this lane and those before it.
DEVICE int prefix_sum(int value) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        int before = __shfl_up_sync(WARP, value, distance);
        if (lane_index() >= distance) value += before;
    }
    return value;
}

// One warp for each macroblock. A lane writes one element of the header and one residual block.
extern "C" __global__ void __launch_bounds__(32) h264_cavlc(Frame frame, EntropyBuffers buffers) {
    __shared__ u32 words[MACROBLOCK_WORDS];
    __shared__ Levels levels[32];
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    const Macroblock *own = frame.macroblocks + pos.index;
    Neighbours around = neighbours_in(frame.macroblocks, frame, pos);
    int lane = lane_index();
    if (!own->cbp && can_skip(own->motion, around)) {
        if (lane == 0) buffers.lengths[pos.index] = 0;
        return;
    }
    for (int word = lane; word < MACROBLOCK_WORDS; word += 32) words[word] = 0;

    Code header = header_code(frame, pos, own, around);
    bool sent = block_is_sent(*own, lane);
    int context = sent ? token_context(frame, pos, own, lane) : 0, first = first_step(lane, own->motion.type);
    u32 mask = 0;
    if (own->blocks >> lane & 1) {
        levels[lane] = frame.levels[pos.index * RESIDUAL_BLOCKS + lane];
        mask = nonzero_mask(levels[lane]);
    }
    BitCounter counter = {0};
    if (sent) put_block(counter, levels[lane], mask, first, context);

    // One scan serves both: the header in the high half and the residual in the low half.
    int ends = prefix_sum(header.length << 16 | counter.bits), totals = __shfl_sync(WARP, ends, 31);
    int length = (totals >> 16) + (totals & 0xffff);
    __syncwarp();
    BitWriter writer = {words, u32((ends >> 16) - header.length)};
    writer.put(header.value, header.length);
    writer.position = (totals >> 16) + (ends & 0xffff) - counter.bits;
    if (sent) put_block(writer, levels[lane], mask, first, context);
    __syncwarp();
    for (int word = lane; 32 * word < length; word += 32)
        buffers.mb_bits[pos.index * MACROBLOCK_WORDS + word] = words[word];
    if (lane == 0) buffers.lengths[pos.index] = length | (own->motion.type == I_PCM ? PCM_FLAG : 0);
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

DEVICE BitSpan join(const Frame &frame, const BitSpan &a, const BitSpan &b) {
    if (a.empty) return b;
    if (b.empty) return a;
    int bits = (frame.predicted ? unsigned_bits(b.first - a.last - 1) : 0) + b.bits;
    if (a.aligned_bits < 0) return {false, a.first, b.last, a.bits + bits, b.aligned_bits};
    return {false, a.first, b.last, a.bits, BitSpan{false, 0, 0, a.aligned_bits + bits, b.aligned_bits}.end()};
}

const int OFFSETS_THREADS = 512;

// One block for each slice. It also writes the slice's last mb_skip_run and its trailing bits.
extern "C" __global__ void __launch_bounds__(OFFSETS_THREADS) h264_offsets(Frame frame, EntropyBuffers buffers) {
    __shared__ BitSpan spans[2][OFFSETS_THREADS];
    int start = frame.first_row(blockIdx.x) * frame.columns,
        end = frame.first_row(blockIdx.x + 1) * frame.columns;
    int thread = threadIdx.x, share = (end - start + blockDim.x - 1) / blockDim.x;
    int from = min(start + thread * share, end), to = min(from + share, end);
    BitSpan header = {false, start - 1, start - 1, buffers.header_bits + unsigned_bits(start) & 7, -1};
    BitSpan own = thread ? span_of(0, 0) : header;
    for (int index = from; index < to; index++)
        own = join(frame, own, span_of(index, __ldg(buffers.lengths + index)));

    int side = 0;
    for (int distance = 1;; distance *= 2, side ^= 1) {
        spans[side][thread] = own;
        __syncthreads();
        if (distance >= int(blockDim.x)) break;
        if (thread >= distance) own = join(frame, spans[side][thread - distance], own);
    }

    own = thread ? spans[side][thread - 1] : header;
    for (int index = from; index < to; index++) {
        u32 length = __ldg(buffers.lengths + index);
        if (length) buffers.offsets[index] = make_uint2(own.end(), index - own.last - 1);
        own = join(frame, own, span_of(index, length));
    }
    if (thread != int(blockDim.x) - 1) return;
    BitWriter writer = {buffers.packed + start * MACROBLOCK_WORDS, u32(own.end())};
    int run = end - own.last - 1;
    if (run) writer.put(run + 1, unsigned_bits(run));
    writer.put(1, 1);
    buffers.slice_bytes[blockIdx.x] = (writer.position + 7) / 8;
}

// Four of the 384 samples of an I_PCM macroblock, the first in the high byte.
DEVICE u32 pcm_word(const Frame &frame, const MbPos &pos, int word) {
    const u8 *column = frame.source + pos.column * 16;
    if (word < 64)
        return __byte_perm(((const u32 *)(column + (pos.row * 16 + word / 4) * frame.width()))[word & 3], 0,
                           0x0123);
    uint2 pairs = ((const uint2 *)(column + frame.luma_size() +
                                   (pos.row * 8 + (word >> 1 & 7)) * frame.width()))[word & 1];
    return __byte_perm(pairs.x, pairs.y, word < 80 ? 0x0246 : 0x1357);
}

const int PACK_LANES = 8;

// Eight threads move each macroblock to its place.
extern "C" __global__ void __launch_bounds__(128) h264_pack(Frame frame, EntropyBuffers buffers) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, index = thread / PACK_LANES, lane = thread % PACK_LANES;
    u32 length = index < frame.columns * frame.rows ? buffers.lengths[index] : 0;
    if (!length) return;
    MbPos pos = mb_pos(frame, index % frame.columns, index / frame.columns);
    u32 *slice =
        buffers.packed + frame.first_row(frame.slice_of(pos.row)) * frame.columns * MACROBLOCK_WORDS;
    uint2 offset = buffers.offsets[index];
    BitWriter writer = {slice, offset.x};
    if (frame.predicted) writer.put(lane ? 0 : offset.y + 1, unsigned_bits(offset.y));
    u32 bits = length & ~PCM_FLAG;
    for (u32 word = lane; 32 * word < bits; word += PACK_LANES) {
        BitWriter{slice, writer.position + 32 * word}.put(buffers.mb_bits[index * MACROBLOCK_WORDS + word], 32);
    }
    if (!(length & PCM_FLAG)) return;
    for (u32 word = lane; word < PCM_BITS / 32; word += PACK_LANES) {
        BitWriter{slice, (writer.position + bits + 7 & ~7u) + 32 * word}.put(pcm_word(frame, pos, word), 32);
    }
}

// Sends the used part of each slice (the grid's second axis) to the host, and clears it for the next frame.
extern "C" __global__ void __launch_bounds__(128) h264_export(Frame frame, EntropyBuffers buffers) {
    const int MAX_SLICES = 32;
    int start = frame.first_row(blockIdx.y) * frame.columns * MACROBLOCK_WORDS;
    u32 bytes = buffers.slice_bytes[blockIdx.y], thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread == 0) buffers.output[blockIdx.y] = bytes;
    for (u32 word = thread; 4 * word < bytes; word += gridDim.x * blockDim.x) {
        buffers.output[MAX_SLICES + start + word] = __byte_perm(buffers.packed[start + word], 0, 0x0123);
        buffers.packed[start + word] = 0;
    }
}
