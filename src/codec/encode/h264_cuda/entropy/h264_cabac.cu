// Writes the slice data (7.3.4) with CABAC, in parallel within each slice, and with the bits of a serial coder.
//
// `h264_count_bins` and `h264_binarise` list the bins of all macroblocks. The kernels of cabac_states.cuh find
// their probability states, those of cabac_range.cuh make the code word, and `h264_carry` sends it to the host.
// After the first two, the grid's second axis is the slice.
#include "cabac_range.cuh"
#include "cabac_residual.cuh"

const int MACROBLOCK_WARPS = 4;
// mb_skip_flag and end_of_slice_flag.
const u32 SKIP_BINS = 2;

// How many bins this lane has in each section of a macroblock that is not skipped.
struct LaneBins {
    u32 header;
    u32 map;
    u32 levels;
};

DEVICE LaneBins count_lane(const CodedPicture &picture, const Neighbourhood &around, const Part &part,
                           const Levels &levels) {
    BinCounter header = {0}, level_bins = {0};
    put_header(header, picture, around);
    put_levels(level_bins, part, levels);
    return {header.count, map_bins(part), level_bins.count};
}

// One warp for each macroblock. It also clears the summaries.
extern "C" __global__ void __launch_bounds__(32 * MACROBLOCK_WARPS)
    h264_count_bins(CodedPicture picture, CabacBuffers buffers) {
    __shared__ Levels levels[32 * MACROBLOCK_WARPS];
    int column = blockIdx.x * MACROBLOCK_WARPS + threadIdx.x / 32, row = blockIdx.y;
    if (blockIdx.x == 0 && row < picture.slices) {
        ROLLED for (int word = threadIdx.x; word < SUMMARY_WORDS; word += 32 * MACROBLOCK_WARPS)
            ((u32 *)buffers.of(row, buffers.summary))[word] = 0;
    }
    if (column >= picture.columns) return;
    Neighbourhood around = neighbourhood(picture, column, row);
    u32 count = SKIP_BINS;
    if (around.own->type != SKIP) {
        Part part = load_part(picture, around, levels[threadIdx.x]);
        LaneBins own = count_lane(picture, around, part, levels[threadIdx.x]);
        count = sum_lanes<1, 32>(own.header + own.map + own.levels) + (around.own->type == I_PCM ? PCM_SAMPLES : 0) + 1;
    }
    if (lane_index()) return;
    buffers.macroblock_bins[around.pos.index] = count;
    atomicAdd(buffers.row_bins + row, count);
}

// This lane's share of the sum of `count` numbers.
DEVICE u32 partial_sum(const u32 *numbers, int count) {
    u32 sum = 0;
    ROLLED for (int first = lane_index(); first < count; first += 128) {
        UNROLL for (int index = first; index < first + 128; index += 32)
            sum += index < count ? __ldg(numbers + index) : 0;
    }
    return sum;
}

DEVICE void put_samples(u32 *bins, const CodedPicture &picture, const MbPos &pos) {
    ROLLED for (int word = lane_index(); word < PCM_SAMPLES / 4; word += 32) {
        u32 samples = pcm_word(picture, pos, word);
        UNROLL for (int i = 0; i < 4; i++) bins[4 * word + i] = NO_CONTEXT + SAMPLE + (samples >> 24 - 8 * i & 255);
    }
}

// Writes the bins of a macroblock that is not skipped, without end_of_slice_flag.
DEVICE void put_macroblock(u32 *bins, const CodedPicture &picture, const Neighbourhood &around, Levels &levels) {
    Part part = load_part(picture, around, levels);
    LaneBins own = count_lane(picture, around, part, levels);
    // An 8x8 block sends the maps of its four quarters, and then their levels from the last quarter back.
    int lane = lane_index(), first = lane - part.quarter, last = part.category == LUMA_8X8_CATEGORY ? first + 3 : lane;
    u32 ends = prefix_sum(own.header << 16 | own.map), level_ends = prefix_sum(own.levels);
    u32 header_end = ends >> 16, map_end = ends & 0xffff, *residual = bins + shuffle(header_end, 31);
    u32 levels_before = shuffle(level_ends - own.levels, first), later_levels = shuffle(level_ends, last) - level_ends;
    u32 last_map_end = shuffle(map_end, last);

    BinWriter writer = {bins + header_end - own.header};
    put_header(writer, picture, around);
    if (around.own->type == I_PCM) return put_samples(residual, picture, around.pos);
    writer = {residual + levels_before + map_end - own.map};
    put_map(writer, around, part);
    writer = {residual + levels_before + last_map_end + later_levels};
    put_levels(writer, part, levels);
}

// One warp for each macroblock.
extern "C" __global__ void __launch_bounds__(32 * MACROBLOCK_WARPS)
    h264_binarise(CodedPicture picture, CabacBuffers buffers) {
    __shared__ Levels levels[32 * MACROBLOCK_WARPS];
    int column = blockIdx.x * MACROBLOCK_WARPS + threadIdx.x / 32, row = blockIdx.y;
    if (column >= picture.columns) return;
    Neighbourhood around = neighbourhood(picture, column, row);
    int slice = picture.slice_of(row), first_row = picture.first_row(slice), type = around.own->type;
    u32 start = sum_lanes<1, 32>(partial_sum(buffers.row_bins + first_row, row - first_row) +
                                 partial_sum(buffers.macroblock_bins + row * picture.columns, column));
    u32 end = start + buffers.macroblock_bins[around.pos.index], *bins = buffers.of(slice, buffers.bins);
    bool ends_slice = column == picture.columns - 1 && row == picture.first_row(slice + 1) - 1;
    Summary &summary = *buffers.of(slice, buffers.summary);
    if (lane_index() == 0 && ends_slice) summary.bins = end;
    if (end > buffers.bin_capacity) return;
    if (type != SKIP) put_macroblock(bins + start, picture, around, levels[threadIdx.x]);
    if (lane_index()) return;
    BinWriter flag = {bins + start}, ending = {bins + end - 1};
    if (type == SKIP) put_skip_flag(flag, picture.slice_type, around);
    put_terminate(ending, ends_slice);
    if (type == I_PCM) atomicAdd(&summary.samples, u32(PCM_SAMPLES));
}

// Passes on the carries, sends each slice and its summary to the host, and clears the counts of `rows` rows.
extern "C" __global__ void __launch_bounds__(128) h264_carry(CabacBuffers buffers, u32 rows) {
    u32 slice = blockIdx.y, thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const Summary *summary = buffers.of(slice, buffers.summary);
    u32 *output = buffers.output + slice * (SUMMARY_WORDS + buffers.byte_capacity / 4), bytes = summary->bytes;
    ROLLED for (u32 row = thread; slice == 0 && row < rows; row += threads) buffers.row_bins[row] = 0;
    ROLLED for (u32 word = thread; word < SUMMARY_WORDS; word += threads) output[word] = ((const u32 *)summary)[word];
    if (bytes > buffers.byte_capacity) return;
    ROLLED for (u32 word = thread; 4 * word < bytes; word += threads)
        output[SUMMARY_WORDS + word] = __byte_perm(finished_word(buffers.of(slice, buffers.digits), word), 0, 0x0123);
}
