// Integer activations with a scale for each block, in the form and order that their kernels read.
#pragma once

#include <cstddef>

#include "cpu/kernels/lay_out.hpp"

namespace cubemm::cpu {
namespace {

struct Int8Block {
  int8_t units[kScaleBlock];
  uint32_t start;  // cancels the offset that makes the weights unsigned
  float scale;     // lifted and negated
};

struct PairBlock {
  uint16_t units[kScaleBlock];  // int16 or bf16
  float scale;                  // lifted, and negated for int16
};

inline constexpr int kScaleLift = normalising_lift(DType::kInt8);

/// The lift of activations that are counted in units.
constexpr int integer_lift(DType type) {
  return kScaleLift - (is_mx(type) ? element_of(type).unit_exponent() : 0);
}

/// Sets the chunk's scales to their lifted values, times `sign`.
CUBEMM_INLINE void lift_scales(RowChunk& chunk, float sign) {
  widen_scales(chunk);
  for (int block = 0; block < chunk.blocks(); block += kLanes) {
    store(chunk.scales + block,
          load<F32>(chunk.scales + block) * (sign * power_of_two(kScaleLift)));
  }
}

template <DType kFormat>
void expand_nibbles(const uint8_t* codes, int blocks, uint8_t* units) {
  for (int byte = 0; byte < blocks * kScaleBlock / 2; byte += kVectorBytes) {
    const U32 word = deal<2>(load<U32>(codes + byte));
    U32 halves[]{Quads<kFormat, 0>::template decode<0>(word, U32{}),
                 Quads<kFormat, 0>::template decode<1>(word, U32{})};
    zip_pieces<U8, 2>(halves);
    store(units + 2 * byte, halves[0]);
    store(units + 2 * byte + kVectorBytes, halves[1]);
  }
}

/// The chunk's elements as int8 units: its own, or those that `expanded` receives.
CUBEMM_INLINE uint8_t* units_of(RowChunk& chunk, uint8_t* expanded) {
  with_type<is_mx>(chunk.type, [&]<DType kFormat>() {
    if constexpr (bit_width(kFormat) == 4)
      expand_nibbles<kFormat>(chunk.codes, chunk.blocks(), expanded);
  });
  return bit_width(chunk.type) == 4 ? expanded : chunk.codes;
}

template <class Sum>
void lay_out_int8(const OperandFormats& formats, RowChunk& chunk, ActivationBlocks to) {
  using Lanes = typename Sum::Lanes;
  constexpr int kBlockWords = kScaleBlock / 4;
  const auto offset = as<U32>(splat<U8>(kUnsignedOffsets[formats.weights]));
  const bool is_reordered = bit_width(formats.weights) == 4;
  const int blocks = chunk.blocks();

  alignas(kCacheLine) uint8_t expanded[RowChunk::kLength];
  uint8_t* units = units_of(chunk, expanded);
  lift_scales(chunk, -1);

  uint32_t starts[RowChunk::kBlocks];
  for (int first = 0; first < blocks; first += kLanes) {
    U32 quads[kBlockWords];
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockWords; ++i) {
      uint8_t* at = units + first * kScaleBlock + i * kVectorBytes;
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
  }

  for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
    std::memcpy(memory, units + block * kScaleBlock, kScaleBlock);
    store(memory + offsetof(Int8Block, start), starts[block]);
    store(memory + offsetof(Int8Block, scale), chunk.scales[block]);
  });
}

/// `widen(units)` gives a vector of 16-bit values.
template <class Widen>
CUBEMM_INLINE void lay_out_scaled_pairs(const OperandFormats& formats, RowChunk& chunk,
                                        ActivationBlocks to, Widen widen) {
  alignas(kCacheLine) uint8_t expanded[RowChunk::kLength];
  const uint8_t* units = units_of(chunk, expanded);
  with_word_length(formats.weights, [&]<int kLength>() CUBEMM_LAMBDA {
    for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
      CUBEMM_UNROLL
      for (int i = 0; i < kScaleBlock; i += 2 * kLanes) {
        const U16 x = widen(units + block * kScaleBlock + i);
        store(memory + 2 * i, shuffle<DecodedOrder<kLength, 2>>(x, x));
      }
      store(memory + offsetof(PairBlock, scale), chunk.scales[block]);
    });
  });
}

inline void lay_out_scaled_int16(const OperandFormats& formats, RowChunk& chunk,
                                 ActivationBlocks to) {
  lift_scales(chunk, -1);
  lay_out_scaled_pairs(formats, chunk, to, [](const uint8_t* units) CUBEMM_LAMBDA {
    return as<U16>(widen_signed_bytes(units));
  });
}

inline void lay_out_scaled_bf16(const OperandFormats& formats, RowChunk& chunk,
                                ActivationBlocks to) {
  lift_scales(chunk, 1);
  lay_out_scaled_pairs(formats, chunk, to, [](const uint8_t* units) CUBEMM_LAMBDA {
    const auto floats = [&](int first) CUBEMM_LAMBDA {
      return as<U16>(to_float(as<I32>(widen_bytes(units + first) << 24) >> (24 - kUnitLift)));
    };
    return shuffle<EveryOther<1>>(floats(0), floats(kLanes));
  });
}

}  // namespace
}  // namespace cubemm::cpu
