// The register-tile loop of every vector family. Output columns lie in the lanes and activations
// are broadcast, so each output adds its products in the same order whatever the tile's height.
//
// A Dot describes a family:
//   Sum, add(sum, weights, activations)
//   kSteps, kBlockBytes      dot instructions and activation bytes for each block
//   Decoder<format>
//   kScalesBlocks            if so, start(block) and finish(total, sum, scale, block) surround each
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/decode.hpp"
#include "cpu/simd/prefetch.hpp"

namespace cubemm::cpu {
namespace {

inline constexpr int kTileColumns = kTileVectors * kLanes;

/// One block of decoded weights, kept in L1 for the rows below the first tile.
template <class Dot>
struct DecodedBlock {
  U32 steps[Dot::kSteps][kTileVectors];
  U32 scales[Dot::kScalesBlocks ? kTileVectors : 0];
};

template <class Dot>
struct TilePass {
  const uint8_t* a;
  int64_t a_stride;
  Panel b;
  DecodedBlock<Dot>* decoded;
  int64_t blocks;
  float* totals;
  bool accumulate;
};

/// Reads a block from the packed strips, and with kKeep saves it decoded.
template <class Dot, class Decoder, bool kKeep>
struct PackedSource {
  using Plain = PackedSource<Dot, typename Decoder::Plain, kKeep>;
  static constexpr int kWords = Decoder::kWords;
  static constexpr int kParts = Decoder::kParts;

  /// Where a vector's columns start, in a part of the strip that has `width` bytes for each.
  CUBEMM_INLINE static int64_t offset(const Panel& b, int vector, int width) {
    return vector * kLanes / kStripWidth * b.stride + vector * kLanes % kStripWidth * width;
  }

  CUBEMM_INLINE static bool is_plain(const Panel& b, int64_t block) {
    uint8_t plain = 1;
    CUBEMM_UNROLL
    for (int v = 0; v < kTileVectors; ++v) plain &= b.plain[offset(b, v, 0) + block];
    return plain != 0;
  }

  CUBEMM_INLINE static U32 scale(const TilePass<Dot>& pass, int64_t block, int vector) {
    const U32 prepared = Decoder::prepare(
        widen_bytes(pass.b.scales + offset(pass.b, vector, 1) + block * kStripWidth));
    if constexpr (kKeep && Dot::kScalesBlocks) pass.decoded[block].scales[vector] = prepared;
    return prepared;
  }

  CUBEMM_INLINE static U32 word(const TilePass<Dot>& pass, int64_t block, int word, int vector) {
    return load<U32>(pass.b.codes + offset(pass.b, vector, 4) +
                     (block * kWords + word) * kCacheLine);
  }

  template <int kPart>
  CUBEMM_INLINE static U32 weights(U32* decoded, U32 word, U32 scale) {
    const U32 weights = Decoder::template decode<kPart>(word, scale);
    if constexpr (kKeep) *decoded = weights;
    return weights;
  }
};

/// Reads a block that an earlier pass kept.
template <class Dot>
struct DecodedSource {
  using Plain = DecodedSource;
  static constexpr int kParts = 8;
  static constexpr int kWords = Dot::kSteps / kParts;

  CUBEMM_INLINE static U32 scale(const TilePass<Dot>& pass, int64_t block, int vector) {
    if constexpr (Dot::kScalesBlocks) return pass.decoded[block].scales[vector];
    return U32{};
  }
  CUBEMM_INLINE static U32 word(const TilePass<Dot>&, int64_t, int, int) { return U32{}; }
  template <int kPart>
  CUBEMM_INLINE static U32 weights(const U32* decoded, U32 /*word*/, U32 /*scale*/) {
    return *decoded;
  }
};

template <int kRows, class Body>
CUBEMM_INLINE void for_each_sum(Body body) {
  CUBEMM_UNROLL
  for (int row = 0; row < kRows; ++row) {
    CUBEMM_UNROLL
    for (int v = 0; v < kTileVectors; ++v) body(row, v);
  }
}

template <class Dot, class Source, int kRows>
CUBEMM_INLINE void multiply_block(const TilePass<Dot>& pass, int64_t block,
                                  typename Dot::Sum (&sums)[kRows][kTileVectors]) {
  const uint8_t* a = pass.a + block * pass.a_stride;
  U32 scales[kTileVectors]{};
  if constexpr (Dot::kScalesBlocks) {
    for_each_sum<kRows>(
        [&](int row, int v) { sums[row][v] = Dot::start(a + row * Dot::kBlockBytes); });
  } else {
    CUBEMM_UNROLL
    for (int v = 0; v < kTileVectors; ++v) scales[v] = Source::scale(pass, block, v);
  }

  CUBEMM_NO_UNROLL
  for (int word = 0; word < Source::kWords; ++word) {
    U32 words[kTileVectors];
    CUBEMM_UNROLL
    for (int v = 0; v < kTileVectors; ++v) words[v] = Source::word(pass, block, word, v);
    for_each_index<Source::kParts>([&]<int kPart>() __attribute__((always_inline)) {
      const int64_t step = int64_t{word} * Source::kParts + kPart;
      U32 weights[kTileVectors];
      CUBEMM_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        weights[v] = Source::template weights<kPart>(&pass.decoded[block].steps[step][v], words[v],
                                                     scales[v]);
      }
      CUBEMM_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto x = splat<U32>(load<uint32_t>(a + row * Dot::kBlockBytes + 4 * step));
        CUBEMM_UNROLL
        for (int v = 0; v < kTileVectors; ++v) Dot::add(sums[row][v], weights[v], x);
      }
    });
  }

  if constexpr (Dot::kScalesBlocks) {
    CUBEMM_UNROLL
    for (int v = 0; v < kTileVectors; ++v) scales[v] = Source::scale(pass, block, v);
    for_each_sum<kRows>([&](int row, int v) {
      float* total = pass.totals + row * kPanelWidth + v * kLanes;
      store(total,
            Dot::finish(load<F32>(total), sums[row][v], scales[v], a + row * Dot::kBlockBytes));
    });
  }
}

template <class Dot, class Source, int kRows>
[[gnu::noinline]] void multiply_tile(const TilePass<Dot>& shared_pass, Prefetcher& shared_ahead) {
  // Local copies stay in registers across the stores.
  const TilePass<Dot> pass = shared_pass;
  Prefetcher ahead = shared_ahead;
  const auto total = [&](int row, int v) { return pass.totals + row * kPanelWidth + v * kLanes; };

  typename Dot::Sum sums[kRows][kTileVectors]{};
  if constexpr (Dot::kScalesBlocks) {
    if (!pass.accumulate) for_each_sum<kRows>([&](int row, int v) { store(total(row, v), F32{}); });
  } else if (pass.accumulate) {
    for_each_sum<kRows>([&](int row, int v) { sums[row][v] = load<F32>(total(row, v)); });
  }

  for (int64_t block = 0; block < pass.blocks; ++block) {
    ahead.step();
    if constexpr (!std::is_same_v<Source, typename Source::Plain>) {
      if (Source::is_plain(pass.b, block)) {
        multiply_block<Dot, typename Source::Plain>(pass, block, sums);
        continue;
      }
    }
    multiply_block<Dot, Source>(pass, block, sums);
  }

  if constexpr (!Dot::kScalesBlocks) {
    for_each_sum<kRows>([&](int row, int v) { store(total(row, v), sums[row][v]); });
  }
  shared_ahead = ahead;
}

template <class Dot, class Source, int kMaxRows>
CUBEMM_INLINE void multiply_rows(int64_t rows, const TilePass<Dot>& pass, Prefetcher& ahead) {
  for_each_index<kMaxRows>([&]<int kIndex>() {
    if (rows == kIndex + 1) multiply_tile<Dot, Source, kIndex + 1>(pass, ahead);
  });
}

/// Few rows stream the weights. With more, the first rows decode a run of blocks into L1 as they
/// use it, and the others reuse it.
template <class Dot, DType kFormat>
void multiply_panel(const MultiplyJob& job) {
  using Decoder = typename Dot::template Decoder<kFormat>;
  constexpr int kKeepRows = 3;
  constexpr int64_t kDecodedBlocks = (25 << 10) / sizeof(DecodedBlock<Dot>);
  DecodedBlock<Dot> decoded[kDecodedBlocks];

  const bool streams = job.rows <= kStreamRows;
  const int64_t run_length = streams ? job.blocks : kDecodedBlocks;
  const int64_t later_rows = streams ? 0 : job.rows - kKeepRows;
  const int64_t later_tiles = ceil_div(later_rows, kTileRows);
  const int64_t short_height = later_rows / max<int64_t>(later_tiles, 1);
  const int64_t taller_tiles = later_rows - short_height * later_tiles;
  const int64_t passes = ceil_div(job.columns, kTileColumns) * (1 + later_tiles);
  Prefetcher ahead(job.ahead, passes * job.blocks);
  OutputPrefetcher output(job.output, passes * ceil_div(job.blocks, run_length));

  const int64_t a_stride = job.rows * Dot::kBlockBytes;
  for (int64_t block = 0; block < job.blocks; block += run_length) {
    for (int col = 0; col < job.columns; col += kTileColumns) {
      const int64_t strip = col / kStripWidth * job.b.stride;
      const int lane = col % kStripWidth;
      TilePass<Dot> pass{job.a + block * a_stride,
                         a_stride,
                         {job.b.codes + strip + block * Decoder::kWords * kCacheLine + 4 * lane,
                          job.b.scales + strip + block * kStripWidth + lane,
                          job.b.plain + strip + block, job.b.stride},
                         decoded,
                         min(run_length, job.blocks - block),
                         job.totals + col,
                         job.accumulate || block > 0};
      output.step();
      if (streams) {
        multiply_rows<Dot, PackedSource<Dot, Decoder, false>, kStreamRows>(job.rows, pass, ahead);
        continue;
      }
      multiply_tile<Dot, PackedSource<Dot, Decoder, true>, kKeepRows>(pass, ahead);
      int64_t rows = kKeepRows;
      for (int64_t tile = 0; tile < later_tiles; ++tile) {
        pass.a += rows * Dot::kBlockBytes;
        pass.totals += rows * kPanelWidth;
        rows = short_height + (tile < taller_tiles ? 1 : 0);
        output.step();
        multiply_rows<Dot, DecodedSource<Dot>, kTileRows>(rows, pass, ahead);
      }
    }
  }
}

}  // namespace
}  // namespace cubemm::cpu
