// Activations in the form and order that the int8 family reads.
#pragma once

#include <cstddef>

#include "cpu/simd/lay_out.hpp"

namespace cubemm::cpu {
namespace {

struct Int8Block {
  int8_t units[kMxBlock];
  uint32_t start;  // cancels the weights' unsigned_offset
  uint32_t scale;  // becomes the float32 worth of one product once a weight's exponent is added
};

template <DType kFormat>
void expand_nibbles(const uint8_t* codes, int blocks, uint8_t* units) {
  for (int byte = 0; byte < blocks * kMxBlock / 2; byte += kVectorBytes) {
    const U32 word = deal<2>(load<U32>(codes + byte));
    U32 halves[]{Quads<kFormat, 0>::template decode<0>(word, U32{}),
                 Quads<kFormat, 0>::template decode<1>(word, U32{})};
    zip_pieces<U8, 2>(halves);
    store(units + 2 * byte, halves[0]);
    store(units + 2 * byte + kVectorBytes, halves[1]);
  }
}

template <class Sum>
ExponentRange lay_out_int8(const Pairing& pairing, RowChunk& chunk, LaidOut to) {
  using Lanes = typename Sum::Lanes;
  constexpr int kBlockWords = kMxBlock / 4;
  const int unit = is_mx(pairing.values) ? mx_format(pairing.values).unit_exponent() : 0;
  const int exponent = unit + mx_format(pairing.weights).unit_exponent() - kScaleBias;
  const auto offset = as<U32>(splat<U8>(static_cast<uint8_t>(unsigned_offset(pairing.weights))));
  const bool is_reordered = bit_width(pairing.weights) == 4;
  const int blocks = chunk.blocks();

  alignas(kCacheLine) uint8_t expanded[RowChunk::kLength];
  uint8_t* units = bit_width(chunk.type) == 4 ? expanded : chunk.codes;
  with_format(chunk.type, [&]<DType kFormat>() {
    if constexpr (bit_width(kFormat) == 4) expand_nibbles<kFormat>(chunk.codes, blocks, expanded);
  });
  widen_scales(chunk);

  uint32_t starts[RowChunk::kBlocks];
  uint32_t worths[RowChunk::kBlocks];
  RangeFinder<U32> finder;
  for (int first = 0; first < blocks; first += kLanes) {
    U32 quads[kBlockWords];
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockWords; ++i) {
      uint8_t* at = units + first * kMxBlock + i * kVectorBytes;
      const U8 x = load<U8>(at);
      quads[i] = as<U32>(is_reordered ? shuffle<DecodedOrder<8, 4>>(x, x) : x);
      store(at, quads[i]);
    }
    const I32 excess = reduce_each<kBlockWords>(
        [&](int i) CUBEMM_LAMBDA {
          U32 sum{};
          Sum::add(sum, offset, quads[i]);
          return as<I32>(sum);
        },
        [](I32 x, I32 y) { return as<I32>(as<Lanes>(x) + as<Lanes>(y)); });
    store(starts + first, -as<Lanes>(excess));

    const auto exists = lane_numbers() < blocks - first;
    const I32 any = reduce_each<kBlockWords>([&](int i) CUBEMM_LAMBDA { return as<I32>(quads[i]); },
                                             [](I32 x, I32 y) { return x | y; });
    const F32 scales = exists ? load<F32>(chunk.scales + first) : 0;
    const F32 smallest = scales * (any != 0 ? splat<F32>(power_of_two(unit)) : 0);
    finder.include(as<U32>(smallest));
    finder.include(as<U32>(smallest * 128));
    // A zero block's scale is arbitrary, and must not overflow into a NaN.
    store(worths + first,
          as<U32>(any != 0 ? scales : 1) + static_cast<uint32_t>(exponent) * kFloatUnit);
  }

  for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
    std::memcpy(memory, units + block * kMxBlock, kMxBlock);
    store(memory + offsetof(Int8Block, start), starts[block]);
    store(memory + offsetof(Int8Block, scale), worths[block]);
  });
  return finder.range(pairing.values);
}

}  // namespace
}  // namespace cubemm::cpu
