// Covers a panel with register tiles.
#pragma once

#include <bit>

#include "cpu/simd/micro_kernel.hpp"

namespace cubemm::cpu {
namespace {

/// The register tiles for one decoder. Fewer rows take more columns, to hide the dot's latency.
template <class Dot, class Decoder>
class Tiles {
  static constexpr bool kIsDecoded = std::is_base_of_v<Decoded, Decoder>;
  static constexpr int kSums =
      kIsDecoded && !Dot::kScalesBlocks ? kSumRegisters : Dot::kDecodingSums;

 public:
  static constexpr int kMostRows = kSums / 2;

  /// Calls the tiles for `job`, whose weights are `words` deep.
  CUBEMM_INLINE static void multiply(const MultiplyJob& job, int64_t words, Prefetcher& ahead) {
    const RowSplit split(job.rows);
    TilePass pass{nullptr, job.a.block_stride, job.b,         words,
                  nullptr, job.totals_stride,  job.accumulate};
    for (int64_t tile = 0, row = 0; tile < split.tiles; row += split.height(tile++)) {
      const Shapes& shapes = kShapes[split.height(tile) - 1];
      fetch_rows(job.output, row, split.height(tile));
      pass.a = job.a.data + row * Dot::kBlockBytes;
      for (int col = 0; col < job.columns;) {
        const Shape& shape = shapes.covering(job.columns - col);
        pass.b.codes = job.b.codes + 4 * col;
        pass.b.scales = job.b.scales + col;
        pass.b.plain = job.b.plain + col / kStripWidth;
        pass.totals = job.totals + row * job.totals_stride + col;
        shape.multiply(pass, ahead);
        col += shape.columns;
      }
    }
  }

  /// How often `multiply` steps its Prefetcher.
  CUBEMM_INLINE static int64_t steps(int64_t rows, int columns, int64_t words) {
    const RowSplit split(rows);
    const auto passes = [&](int64_t height) {
      int count = 0;
      for (int col = 0; col < columns; ++count) {
        col += kShapes[height - 1].covering(columns - col).columns;
      }
      return count;
    };
    const int64_t taller = split.taller == 0 ? 0 : split.taller * passes(split.shorter + 1);
    return (taller + (split.tiles - split.taller) * passes(split.shorter)) *
           (Decoder::kHasScales ? words / (Dot::kSteps / Decoder::kParts) : words);
  }

 private:
  /// Tiles of nearly equal height.
  struct RowSplit {
    CUBEMM_INLINE explicit RowSplit(int64_t rows)
        : tiles(ceil_div(rows, kMostRows)),
          shorter(tiles == 1 ? rows : rows / tiles),
          taller(rows - shorter * tiles) {}
    CUBEMM_INLINE int64_t height(int64_t tile) const { return shorter + (tile < taller ? 1 : 0); }

    int64_t tiles;
    int64_t shorter;
    int64_t taller;
  };

  struct Shape {
    void (*multiply)(const TilePass&, Prefetcher&);
    int columns;
  };

  /// One height's tiles, by the strips that are left.
  struct Shapes {
    CUBEMM_INLINE const Shape& covering(int columns) const {
      return by_strips[(columns - 1) / kStripWidth];
    }
    Shape by_strips[kPanelStrips];
  };

  /// MX weights are rarely narrow, so only their widest tile is worth its code.
  template <int kRows, int kStrips>
  static constexpr Shape shape() {
    constexpr int kColumns =
        Decoder::kHasScales && !kIsDecoded ? kPanelWidth : kStrips * kStripWidth;
    constexpr int kVectors =
        std::bit_floor<unsigned>(min(min(kSums / kRows, 8), kColumns / kLanes));
    return {RegisterTile<Dot, Decoder, kRows, kVectors>::multiply, kVectors * kLanes};
  }

  static constexpr auto kShapes = [] {
    std::array<Shapes, kMostRows> shapes{};
    for_each_index<kMostRows * kPanelStrips>([&]<int kIndex>() {
      shapes[kIndex / kPanelStrips].by_strips[kIndex % kPanelStrips] =
          shape<kIndex / kPanelStrips + 1, kIndex % kPanelStrips + 1>();
    });
    return shapes;
  }();
};

/// Columns that are decoded together: the width of the tallest tile, or a strip.
inline constexpr int kDecodedColumns = max(2 * kLanes, kStripWidth);

/// Decodes `words` of kDecodedColumns columns into [step][column].
template <class Dot, class Decoder>
void decode_run(Panel from, int64_t words, U32* to) {
  constexpr int kWords = Dot::kSteps / Decoder::kParts;
  constexpr int kVectors = kDecodedColumns / kLanes;
  const auto decode_block = [&]<class Chosen>(int v) __attribute__((always_inline)) {
    U32 scale{};
    if constexpr (Chosen::kHasScales)
      scale = Chosen::prepare(widen_bytes(from.scales + v * kLanes));
    const int64_t count = Chosen::kHasScales ? kWords : min<int64_t>(kWords, words);
    for (int64_t i = 0; i < count; ++i) {
      const U32 word = load<U32>(from.codes + i * from.word_stride + v * kVectorBytes);
      for_each_index<Chosen::kParts>([&]<int kPart>() __attribute__((always_inline)) {
        to[(i * Chosen::kParts + kPart) * kVectors + v] =
            Chosen::template decode<kPart>(word, scale);
      });
    }
  };
  for (; words > 0; words -= kWords) {
    for (int v = 0; v < kVectors; ++v) {
      if (!std::is_same_v<Decoder, typename Decoder::Plain> &&
          from.plain[v * kLanes / kStripWidth] != 0) {
        decode_block.template operator()<typename Decoder::Plain>(v);
      } else {
        decode_block.template operator()<Decoder>(v);
      }
    }
    from.codes += from.block_stride;
    from.scales += from.scale_stride;
    from.plain += kPanelStrips;
    to += Dot::kSteps * kVectors;
  }
}

/// Decodes a run of blocks into L1, where every row tile reads it.
template <class Dot, class Decoder>
void multiply_decoded(const MultiplyJob& job, int64_t words) {
  using Reuse = Tiles<Dot, std::conditional_t<Dot::kScalesBlocks, DecodedQuads, Decoded>>;
  constexpr int kWords = Dot::kSteps / Decoder::kParts;
  constexpr int64_t kStepBytes = 4 * kDecodedColumns;
  constexpr int64_t kRunBlocks = (24 << 10) / (Dot::kSteps * kStepBytes);
  U32 decoded[kRunBlocks * Dot::kSteps * kStepBytes / kVectorBytes];

  Prefetcher ahead(job.ahead, Reuse::steps(job.rows, job.columns, words * Decoder::kParts));
  MultiplyJob run = job;
  for (int64_t block = 0; block * kWords < words; block += kRunBlocks) {
    const int64_t run_words = min(kRunBlocks * kWords, words - block * kWords);
    for (int col = 0; col < job.columns; col += kDecodedColumns) {
      Panel packed = job.b;
      packed.codes += block * packed.block_stride + 4 * col;
      packed.scales += block * packed.scale_stride + col;
      packed.plain += block * kPanelStrips + col / kStripWidth;
      decode_run<Dot, Decoder>(packed, run_words, decoded);
      run.a.data = job.a.data + block * job.a.block_stride;
      run.b = {reinterpret_cast<const uint8_t*>(decoded), kStepBytes, Dot::kSteps * kStepBytes,
               packed.scales, packed.scale_stride};
      run.columns = min(kDecodedColumns, job.columns - col);
      run.totals = job.totals + col;
      run.accumulate = job.accumulate || block > 0;
      Reuse::multiply(run, run_words * Decoder::kParts, ahead);
      run.output = {};
    }
  }
}

template <class Dot, DType kType>
void multiply_panel(const MultiplyJob& job) {
  using Decoder = typename Dot::template Decoder<kType>;
  const int64_t words =
      PanelLayout::word_count(kType, is_mx(kType) ? round_up(job.k, kMxBlock) : job.k);
  if constexpr (!std::is_same_v<Decoder, Decoded> && Dot::kMostDecodingRows < INT32_MAX) {
    if (job.rows > Dot::kMostDecodingRows) return multiply_decoded<Dot, Decoder>(job, words);
  }
  using Chosen = Tiles<Dot, Decoder>;
  Prefetcher ahead(job.ahead,
                   job.ahead.bytes() == 0 ? 0 : Chosen::steps(job.rows, job.columns, words));
  Chosen::multiply(job, words, ahead);
}

}  // namespace
}  // namespace cubemm::cpu
