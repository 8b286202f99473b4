// Codes the residual of the inter macroblocks, and reconstructs them.
#include "inter.cuh"
#include "residual.cuh"

// Chooses the luma's transform size and its quadrants. `work` has the levels of the 4x4 transform, and gets those
// of the 8x8 transform if they are better.
DEVICE Worthwhile choose_luma(WorkingMb &work, Samples &source, TransformScratch &scratch, const Frame &frame,
                              const Lambda &lambda, bool &is_8x8) {
    const Prices &prices = *frame.prices;
    int lane = lane_index(), index = lane & 15;
    // The first half of the warp judges the 4x4 transform, and the second the 8x8 transform.
    bool large = lane >= 16;
    float saving = large ? 0.0f : work.savings[LUMA + index];
    Levels levels = {};
    if (frame.transform_8x8_mode) {
        Coefficients residual =
            transform_8x8(load_block(source.luma_block(index), 16), load_block(work.samples.luma_block(index), 16), scratch);
        float own = quantise<true>(frame, lambda.qp, lambda.error_weight, CAT_LUMA_8X8, residual, levels);
        if (large) saving = own;
    }
    saving = fmaxf(sum_lanes<1, 4>(saving) - prices.quadrant[large], 0.0f);
    u32 blocks = __ballot_sync(WARP, saving > 0.0f);
    saving = sum_lanes<4, 16>(saving) - prices.transform_size[large];
    is_8x8 = frame.transform_8x8_mode && shuffle(saving, 16) > shuffle(saving, 0);
    saving = shuffle(saving, is_8x8 ? 16 : 0);
    if (is_8x8 && large) work.levels[LUMA + index] = levels;
    __syncwarp();
    if (saving <= 0.0f) return {0, 0.0f};
    return {(is_8x8 ? blocks >> 16 : blocks & 0xffff) << LUMA, saving};
}

// One warp for each macroblock. It leaves those that `field` marks as intra to `h264_intra`. If `field` is null,
// every macroblock is skipped.
extern "C" __global__ void __launch_bounds__(32) h264_inter(Frame frame, const Motion *field) {
    __shared__ WorkingMb work;
    __shared__ Samples source;
    __shared__ TransformScratch scratch;
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    int lane = lane_index(), index = lane & 15, type = field ? field[pos.index].type : SKIP;
    if (is_intra(type)) return;
    Vector first = 0, second = frame.slice_type == B_SLICE ? 0 : UNUSED;
    if (field) first = field[pos.index].vectors[0][index >> 2], second = field[pos.index].vectors[1][index >> 2];
    Lambda lambda = lambda_at(frame, pos);
    Prediction prediction = predict<true>(frame, pos, index, first, second);
    load_source(source, frame, pos);
    // `h264_syntax` sets the real type.
    begin_macroblock(work, INTER_16X16, lambda.qp);
    if (lane % 4 == 0) work.macroblock.vectors[lane >> 4][index >> 2] = lane < 16 ? first : second;
    if (lane < 16) store_block(work.samples.luma_block(index), 16, prediction.luma);
    u32 pairs = lane < 16 ? prediction.chroma.row[0] : prediction.chroma.row[1];
    u16 *chroma_row = (u16 *)work.samples.rows[16 + 2 * block_y(index) + (lane >> 4)] + block_x(index);
    chroma_row[0] = __byte_perm(pairs, 0, 0x20), chroma_row[4] = __byte_perm(pairs, 0, 0x31);

    if (field) {
        const Prices &prices = *frame.prices;
        quantise_blocks(work, source, frame, lambda, false);
        // A macroblock that `h264_decide` found best skipped is not worth a second transform.
        bool is_8x8 = false;
        Worthwhile chroma = worthwhile_chroma(work, prices), luma = {};
        if (type != SKIP || work.saving<16>(LUMA) + chroma.saving > 0.0f)
            luma = choose_luma(work, source, scratch, frame, lambda, is_8x8);
        float header = prices.residual;
        if (type == SKIP || type == DIRECT) {
            int skipped = (pos.left && field[pos.index - 1].type == SKIP) + (pos.top && field[pos.index - frame.columns].type == SKIP);
            header += prices.skip[skipped][0] - prices.skip[skipped][1] + prices.inter_types[0] + prices.no_residual;
            if (frame.slice_type == P_SLICE) header += 2.0f * prices.differences[0];
        }
        u32 kept = luma.saving + chroma.saving > header ? luma.blocks | chroma.blocks : 0;
        reconstruct_blocks(work, kept, lambda.qp, false, is_8x8);
        if (is_8x8 && kept) {
            int quadrant = lane >> 3;
            bool overflow = false;
            reconstruct_8x8(kept >> LUMA + 4 * quadrant & 1, work.levels + LUMA + 4 * quadrant, lambda.qp,
                            work.samples.luma_block(4 * quadrant), 16, scratch, overflow);
            if (overflow) work.overflow = true;
            if (lane == 0) work.macroblock.transform_8x8 = true;
        }
    }
    write_macroblock(frame, pos, work, work);
}
