// The register-tile loop of every vector family. Output columns lie in the lanes and activations
// are broadcast, so each output adds its products in the same order whatever the tile's shape.
//
// A Dot describes a family:
//   Sum, add(sum, weights, activations)
//   kSteps, kBlockLength, kBlockBytes   dot instructions, K and activation bytes for each block
//   Decoder<type>                       see decode.hpp
//   kScalesBlocks       if so, start(block) and finish(total, sum, scale, block) surround each
//   kDecodingSums       the sums that fit in registers beside a decoder
//   kMostDecodingRows   beyond this, decoding once into memory beats decoding for each tile
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/decode.hpp"
#include "cpu/simd/prefetch.hpp"

namespace cubemm::cpu {
namespace {

struct TilePass {
  const uint8_t* a;
  int64_t a_stride;
  Panel b;
  int64_t words;
  float* totals;
  int64_t totals_stride;
  bool accumulate;
};

template <class Dot, class Decoder, int kRows, int kVectors>
class RegisterTile {
 public:
  [[gnu::noinline]] static void multiply(const TilePass& shared_pass, Prefetcher& shared_ahead) {
    // Local copies stay in registers across the stores.
    TilePass pass = shared_pass;
    Prefetcher ahead = shared_ahead;
    RegisterTile tile;
    tile.open(pass);
    for (; pass.words > 0; pass.words -= kWords) {
      if constexpr (Decoder::kHasScales) ahead.step();
      if (is_plain(pass.b.plain)) [[likely]] {
        tile.template add_block<typename Decoder::Plain>(pass, ahead);
      } else {
        tile.template add_block<Decoder>(pass, ahead);
      }
      pass.a += pass.a_stride;
      pass.b.scales += pass.b.scale_stride;
      pass.b.plain += kPanelStrips;
    }
    tile.close(pass);
    shared_ahead = ahead;
  }

 private:
  using Sum = typename Dot::Sum;
  static constexpr int kWords = Dot::kSteps / Decoder::kParts;
  static constexpr bool kTotalsInMemory =
      Dot::kScalesBlocks && 2 * kRows * kVectors > kSumRegisters;

  template <class Body>
  CUBEMM_INLINE static void for_each_sum(Body body) {
    CUBEMM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v) body(row, v);
    }
  }

  CUBEMM_INLINE static float* total_at(const TilePass& pass, int row, int v) {
    return pass.totals + row * pass.totals_stride + v * kLanes;
  }

  CUBEMM_INLINE static bool is_plain(const uint8_t* flags) {
    if constexpr (std::is_same_v<Decoder, typename Decoder::Plain>) return true;
    constexpr int kStrips = ceil_div(kVectors * kLanes, kStripWidth);
    uint32_t found = 0;
    std::memcpy(&found, flags, kStrips);
    return found == 0x01010101U >> (32 - 8 * kStrips);
  }

  CUBEMM_INLINE void open(const TilePass& pass) {
    if (pass.accumulate) {
      for_each_sum([&](int row, int v) { totals_[row][v] = load<F32>(total_at(pass, row, v)); });
    } else {
      for_each_sum([&](int row, int v) { totals_[row][v] = F32{}; });
    }
    if constexpr (kTotalsInMemory) {
      for_each_sum([&](int row, int v) { store(total_at(pass, row, v), totals_[row][v]); });
    } else if constexpr (!Dot::kScalesBlocks) {
      for_each_sum([&](int row, int v) { sums_[row][v] = as<Sum>(totals_[row][v]); });
    }
  }

  CUBEMM_INLINE void close(const TilePass& pass) const {
    if constexpr (!Dot::kScalesBlocks) {
      for_each_sum([&](int row, int v) { store(total_at(pass, row, v), sums_[row][v]); });
    } else if constexpr (!kTotalsInMemory) {
      for_each_sum([&](int row, int v) { store(total_at(pass, row, v), totals_[row][v]); });
    }
  }

  template <class Chosen>
  CUBEMM_INLINE static void load_scales(const TilePass& pass, U32 (&scales)[kVectors]) {
    CUBEMM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      scales[v] = Chosen::prepare(widen_bytes(pass.b.scales + v * kLanes));
    }
  }

  template <class Chosen>
  CUBEMM_INLINE void add_word(const uint8_t* a, const uint8_t* codes,
                              const U32 (&scales)[kVectors]) {
    U32 words[kVectors];
    CUBEMM_UNROLL
    for (int v = 0; v < kVectors; ++v) words[v] = load<U32>(codes + v * kVectorBytes);
    for_each_index<Chosen::kParts>([&]<int kPart>() __attribute__((always_inline)) {
      U32 weights[kVectors];
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weights[v] = Chosen::template decode<kPart>(words[v], scales[v]);
      }
      CUBEMM_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto x = splat<U32>(load<uint32_t>(a + row * Dot::kBlockBytes + 4 * kPart));
        CUBEMM_UNROLL
        for (int v = 0; v < kVectors; ++v) Dot::add(sums_[row][v], weights[v], x);
      }
    });
  }

  template <class Chosen>
  CUBEMM_INLINE void add_block(TilePass& pass, Prefetcher& ahead) {
    U32 scales[kVectors]{};
    const auto block_of = [&](int row) { return pass.a + row * Dot::kBlockBytes; };
    if constexpr (Dot::kScalesBlocks) {
      for_each_sum([&](int row, int v) { sums_[row][v] = Dot::start(block_of(row)); });
    } else if constexpr (Chosen::kHasScales) {
      load_scales<Chosen>(pass, scales);
    }

    // Dense weights end on a word, and MX ones on a block.
    const int64_t words = Chosen::kHasScales ? kWords : min<int64_t>(kWords, pass.words);
    const uint8_t* codes = pass.b.codes;
    CUBEMM_NO_UNROLL
    for (int64_t word = 0; word < words; ++word, codes += pass.b.word_stride) {
      if constexpr (!Chosen::kHasScales) ahead.step();
      add_word<Chosen>(pass.a + 4 * Chosen::kParts * word, codes, scales);
    }
    pass.b.codes = Chosen::kHasScales ? pass.b.codes + pass.b.block_stride : codes;

    if constexpr (Dot::kScalesBlocks) {
      load_scales<Chosen>(pass, scales);
      for_each_sum([&](int row, int v) {
        if constexpr (kTotalsInMemory) totals_[row][v] = load<F32>(total_at(pass, row, v));
        totals_[row][v] = Dot::finish(totals_[row][v], sums_[row][v], scales[v], block_of(row));
        if constexpr (kTotalsInMemory) store(total_at(pass, row, v), totals_[row][v]);
      });
    }
  }

  Sum sums_[kRows][kVectors];
  F32 totals_[kRows][kVectors];
};

}  // namespace
}  // namespace cubemm::cpu
