// The two ways to run the macro-kernel: decoding the weights in each register tile, or expanding
// them once for all tiles.
#pragma once

#include "cpu/kernels/macro_kernel.hpp"
#include "cpu/tuning.hpp"

namespace cubemm::cpu {
namespace {

/// Columns that are decoded together: the width of the tallest tile, or a cache line.
inline constexpr int kDecodedColumns = max(2 * kLanes, kLineColumns);

/// Decodes `words` of kDecodedColumns columns into [step][column].
template <class Dot, class Decoder>
void expand(Panel from, int64_t words, U32* to) {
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

/// Of a job's weights, with the padding that the Dot reads.
template <class Dot, DType kType>
CUBEMM_INLINE int64_t words_of(const MultiplyJob& job) {
  return PanelLayout::word_count(kType,
                                 Dot::kTakesWholeBlocks ? round_up(job.k, kScaleBlock) : job.k);
}

/// Expands a few blocks at a time into L1, where every register tile reads them.
template <class Dot, DType kType>
void multiply_expanded(const MultiplyJob& job) {
  using Decoder = typename Dot::template Decoder<kType>;
  using Blocks = DecodedBlocks<Decoder::kDefersScale, typename Decoder::Scales>;
  using Reuse = MacroKernel<Dot, std::conditional_t<Decoder::kHasScales, Blocks, Decoded>>;
  const int64_t words = words_of<Dot, kType>(job);
  constexpr int kWords = Dot::kSteps / Decoder::kParts;
  constexpr int64_t kStepBytes = 4 * kDecodedColumns;
  constexpr int64_t kPartBlocks = kernels::kExpandedBytes / (Dot::kSteps * kStepBytes);
  U32 decoded[kPartBlocks * Dot::kSteps * kStepBytes / kVectorBytes];

  MultiplyJob part = job;
  part.first_column = 0;
  part.columns = kDecodedColumns;
  const int64_t first_column = job.first_column & -kDecodedColumns;
  Prefetcher ahead(job.ahead, Reuse(part).steps(words * Decoder::kParts) *
                                  ceil_div(job.columns - first_column, kDecodedColumns));
  for (int64_t block = 0; block * kWords < words; block += kPartBlocks) {
    const int64_t part_words = min(kPartBlocks * kWords, words - block * kWords);
    part.a.data = job.a.data + block * job.a.step * (Decoder::kHasScales ? 1 : Dot::kSteps);
    for (int64_t col = first_column; col < job.columns; col += kDecodedColumns) {
      Panel packed = job.b.from_column(col, Decoder::Scales::kBytes);
      if constexpr (Decoder::kHasScales) {
        packed.scales += block * packed.scale_stride;
        packed.normal_flags += block * kPanelLines;
      } else {
        packed.block_stride = kWords * packed.word_stride;
      }
      packed.codes += block * packed.block_stride;
      expand<Dot, Decoder>(packed, part_words, decoded);
      part.b = {reinterpret_cast<const uint8_t*>(decoded),
                kStepBytes,
                Dot::kSteps * kStepBytes,
                packed.scales,
                packed.scale_stride,
                packed.normal_flags};
      part.columns = min<int64_t>(kDecodedColumns, job.columns - col);
      const bool is_last = (block + kPartBlocks) * kWords >= words;
      part.totals.data = job.totals.data + 4 * col;
      part.out = is_last && job.out.data != nullptr
                     ? SumRows{job.out.data + job.out_unit * col, job.out.stride}
                     : SumRows{};
      part.factor = is_last ? job.factor : 1;
      part.accumulate = job.accumulate || block > 0;
      Reuse(part).multiply(part_words * Decoder::kParts, ahead);
      part.output = {};
    }
    part.row_offsets = nullptr;
  }
}

template <class Dot, DType kType>
void multiply_decoding(const MultiplyJob& job) {
  const int64_t words = words_of<Dot, kType>(job);
  const MacroKernel<Dot, typename Dot::template Decoder<kType>> tiles(job);
  Prefetcher ahead(job.ahead, job.ahead.bytes() == 0 ? 0 : tiles.steps(words));
  tiles.multiply(words, ahead);
}

}  // namespace
}  // namespace cubemm::cpu
