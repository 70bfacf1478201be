// Multiplies by a panel, decoding it either in each register tile or once for them all.
#pragma once

#include "cpu/kernels/macro_kernel.hpp"

namespace cubemm::cpu {
namespace {

/// Columns that are decoded together: the width of the tallest tile, or a strip.
inline constexpr int kDecodedColumns = max(2 * kLanes, kLineColumns);

/// Decodes `words` of kDecodedColumns columns into [step][column].
template <class Dot, class Decoder>
void decode_run(Panel from, int64_t words, U32* to) {
  constexpr int kWords = Dot::kSteps / Decoder::kParts;
  constexpr int kVectors = kDecodedColumns / kLanes;
  const auto decode_block = [&]<class Chosen>(int v) CUBEMM_LAMBDA {
    U32 scale{};
    if constexpr (Chosen::kHasScales && !Chosen::kDefersScale)
      scale = Chosen::prepare(widen_bytes(from.scales + v * kLanes));
    for (int64_t i = 0; i < min<int64_t>(kWords, words); ++i) {
      const U32 word = load<U32>(from.codes + i * from.word_stride + v * kVectorBytes);
      for_each_index<Chosen::kParts>([&]<int kPart>() CUBEMM_LAMBDA {
        to[(i * Chosen::kParts + kPart) * kVectors + v] =
            Chosen::template decode<kPart>(word, scale);
      });
    }
  };
  for (; words > 0; words -= kWords) {
    for (int v = 0; v < kVectors; ++v) {
      if (!std::is_same_v<Decoder, typename Decoder::ForNormals> &&
          from.normal_flags[v * kLanes / kLineColumns] != 0) {
        decode_block.template operator()<typename Decoder::ForNormals>(v);
      } else {
        decode_block.template operator()<Decoder>(v);
      }
    }
    from.codes += from.block_stride;
    if constexpr (Decoder::kHasScales) {
      from.scales += from.scale_stride;
      from.normal_flags += kPanelLines;
    }
    to += Dot::kSteps * kVectors;
  }
}

/// Decodes a run of blocks into L1, where every row tile reads it.
template <class Dot, class Decoder>
void multiply_decoded(const MultiplyJob& job, int64_t words) {
  using Reuse = MacroKernel<
      Dot, std::conditional_t<Decoder::kHasScales, DecodedBlocks<Decoder::kDefersScale>, Decoded>>;
  constexpr int kWords = Dot::kSteps / Decoder::kParts;
  constexpr int64_t kStepBytes = 4 * kDecodedColumns;
  constexpr int64_t kRunBlocks = (24 << 10) / (Dot::kSteps * kStepBytes);
  U32 decoded[kRunBlocks * Dot::kSteps * kStepBytes / kVectorBytes];

  MultiplyJob run = job;
  run.first_column = 0;
  run.columns = kDecodedColumns;
  const int64_t first_column = job.first_column & -kDecodedColumns;
  Prefetcher ahead(job.ahead, Reuse(run).steps(words * Decoder::kParts) *
                                  ceil_div(job.columns - first_column, kDecodedColumns));
  for (int64_t block = 0; block * kWords < words; block += kRunBlocks) {
    const int64_t run_words = min(kRunBlocks * kWords, words - block * kWords);
    run.a.data = job.a.data + block * job.a.step * (Decoder::kHasScales ? 1 : Dot::kSteps);
    for (int64_t col = first_column; col < job.columns; col += kDecodedColumns) {
      Panel packed = job.b.from_column(col);
      if constexpr (Decoder::kHasScales) {
        packed.scales += block * packed.scale_stride;
        packed.normal_flags += block * kPanelLines;
      } else {
        packed.block_stride = kWords * packed.word_stride;
      }
      packed.codes += block * packed.block_stride;
      decode_run<Dot, Decoder>(packed, run_words, decoded);
      run.b = {reinterpret_cast<const uint8_t*>(decoded),
               kStepBytes,
               Dot::kSteps * kStepBytes,
               packed.scales,
               packed.scale_stride,
               packed.normal_flags};
      run.columns = min<int64_t>(kDecodedColumns, job.columns - col);
      const bool is_last = (block + kRunBlocks) * kWords >= words;
      run.totals.data = job.totals.data + 4 * col;
      run.out = is_last && job.out.data != nullptr
                    ? SumRows{job.out.data + job.out_unit * col, job.out.stride}
                    : SumRows{};
      run.factor = is_last ? job.factor : 1;
      run.accumulate = job.accumulate || block > 0;
      Reuse(run).multiply(run_words * Decoder::kParts, ahead);
      run.output = {};
    }
    run.row_offsets = nullptr;
  }
}

template <class Dot, DType kType>
void multiply_panel(const MultiplyJob& job) {
  using Decoder = typename Dot::template Decoder<kType>;
  const int64_t words =
      PanelLayout::word_count(kType, Dot::kTakesWholeBlocks ? round_up(job.k, kMxBlock) : job.k);
  if constexpr (!std::is_base_of_v<Decoded, Decoder> && Dot::kMostDecodingRows < INT32_MAX) {
    // Decoding to floats without the scale costs little more than reading the result.
    constexpr bool kIsCheap = Decoder::kDefersScale && !Dot::kScalesBlocks;
    if (job.rows > Dot::kMostDecodingRows * (kIsCheap ? 4 : 1) && job.groups == 1) {
      return multiply_decoded<Dot, Decoder>(job, words);
    }
  }
  const MacroKernel<Dot, Decoder> tiles(job);
  Prefetcher ahead(job.ahead, job.ahead.bytes() == 0 ? 0 : tiles.steps(words));
  tiles.multiply(words, ahead);
}

}  // namespace
}  // namespace cubemm::cpu
