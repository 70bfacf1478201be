// Rounding blocks of float32 to MX formats and to int8.
#pragma once

#include "cpu/simd/convert.hpp"

namespace cubemm::cpu {
namespace {

/// The magnitude_bits of the largest value in each of kLanes blocks.
CUBEMM_INLINE I32 largest_of_blocks(const float* values) {
  const auto of_block = [&](int block) CUBEMM_LAMBDA {
    I32 largest = magnitude_bits(load<F32>(values + block * kMxBlock));
    CUBEMM_UNROLL
    for (int i = kLanes; i < kMxBlock; i += kLanes) {
      largest = max(largest, magnitude_bits(load<F32>(values + block * kMxBlock + i)));
    }
    return largest;
  };
  return reduce_each(of_block, [](I32 x, I32 y) { return max(x, y); });
}

/// A chunk's e8m0 scales, and the factors that undo them. Blocks past its end get garbage.
template <DType kFormat>
struct BlockScales {
  CUBEMM_INLINE BlockScales(const RowChunk& chunk, ScaleRounding rounding) {
    const int32_t carry = carry_into_exponent(rounding);
    for (int block = 0; block < chunk.blocks; block += kLanes) {
      const I32 largest = largest_of_blocks(chunk.values + block * kMxBlock);
      const auto finite = largest < kFloatInfinity;
      // Normalises the top binade of subnormals, which can round up to a scale above the lowest.
      const I32 shortfall = min(largest - kFloatUnit, I32{});
      const I32 exponent = as<I32>(as<U32>(largest + shortfall) + carry) >> kFloatMantissaBits;
      const I32 code =
          min(max(exponent - mx_format(kFormat).max_exponent, I32{}), splat<I32>(kNanScale - 1));
      store(codes + block, finite ? code : kNanScale);
      store(values + block, finite ? value_of(code) : kFloatNan);
      store(inverses + block, finite ? value_of(2 * kScaleBias - code) : 0);
    }
  }

  /// Each mode is a floor, once this is added to the float's bits.
  CUBEMM_INLINE static int32_t carry_into_exponent(ScaleRounding rounding) {
    constexpr MxFormat kElement = mx_format(kFormat);
    if (rounding == ScaleRounding::kFloor) return 0;
    if (rounding == ScaleRounding::kEven) return kFloatUnit >> (kElement.mantissa_bits + 1);
    if (rounding == ScaleRounding::kCeil) return kFloatUnit - 1;
    return kFloatUnit - 1 - SmallFloat(kElement).largest_bits() % kFloatUnit;
  }

  CUBEMM_INLINE static I32 value_of(I32 code) {
    return max(code << kFloatMantissaBits, splat<I32>(kFloatUnit / 2));
  }

  uint32_t codes[RowChunk::kBlocks];
  float values[RowChunk::kBlocks]{};
  float inverses[RowChunk::kBlocks];
};

template <DType kFormat>
void quantize_chunk(ScaleRounding rounding, const RowChunk& chunk, uint8_t* elements,
                    uint8_t* scale_codes) {
  const SmallFloat element(mx_format(kFormat));
  const BlockScales<kFormat> scales(chunk, rounding);
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kMxBlock);
  const int blocks = chunk.blocks;
  for (int block = 0; block < blocks; ++block, elements += kBlockBytes) {
    scale_codes[block] = static_cast<uint8_t>(scales.codes[block]);
    if (scales.codes[block] == kNanScale) [[unlikely]] {
      std::memset(elements, 0, kBlockBytes);
      continue;
    }
    const auto codes_at = [&](int i) {
      return element.encode(load<F32>(chunk.values + block * kMxBlock + i) * scales.inverses[block],
                            element.largest_bits());
    };
    CUBEMM_UNROLL
    for (int i = 0; i < kMxBlock; i += 2 * kLanes) {
      const U32 first = codes_at(i);
      const U32 second = codes_at(i + kLanes);
      if constexpr (bit_width(kFormat) == 4) {
        store_bytes(elements + i / 2, shuffle<EveryOther<0>>(first, second) |
                                          shuffle<EveryOther<1>>(first, second) << 4);
      } else {
        store_bytes(elements + i, first);
        store_bytes(elements + i + kLanes, second);
      }
    }
  }
}

inline void quantize_blocks(DType format, ScaleRounding rounding, const RowChunk& chunk,
                            uint8_t* elements, uint8_t* scales) {
  with_format(format,
              [&]<DType kFormat>() { quantize_chunk<kFormat>(rounding, chunk, elements, scales); });
}

template <class Round>
CUBEMM_INLINE void replace_values(RowChunk& chunk, Round round) {
  const int blocks = chunk.blocks;
  for (int block = 0; block < blocks; ++block) {
    float* values = chunk.values + block * kMxBlock;
    CUBEMM_UNROLL
    for (int i = 0; i < kMxBlock; i += kLanes) {
      store(values + i, round(load<F32>(values + i), block));
    }
  }
  chunk.scaled = true;
}

template <DType kFormat>
void round_to_mx(RowChunk& chunk) {
  const SmallFloat element(mx_format(kFormat));
  const BlockScales<kFormat> scales(chunk, ScaleRounding::kFloor);
  std::memcpy(chunk.scales, scales.values, sizeof chunk.scales);
  replace_values(chunk, [&](F32 x, int block) {
    return element.round(x * scales.inverses[block], element.largest_bits());
  });
}

inline void round_to_int8(RowChunk& chunk) {
  constexpr float kLargest = 127;
  constexpr float kDropsFraction = 1.5F * power_of_two(kFloatMantissaBits);
  float divisors[RowChunk::kBlocks];
  for (int block = 0; block < chunk.blocks; block += kLanes) {
    const I32 largest = largest_of_blocks(chunk.values + block * kMxBlock);
    const F32 scale = as<F32>(largest) / kLargest;
    store(chunk.scales + block, largest < kFloatInfinity ? as<I32>(scale) : kFloatNan);
    store(divisors + block, scale > 0 ? scale : 1);
  }
  replace_values(chunk, [&](F32 x, int block) {
    const F32 rounded = x / divisors[block] + kDropsFraction - kDropsFraction;
    return min(max(rounded, splat<F32>(-kLargest)), splat<F32>(kLargest));
  });
}

inline void round_blocks(DType format, RowChunk& chunk) {
  if (format == DType::kInt8) return round_to_int8(chunk);
  with_format(format, [&]<DType kFormat>() { round_to_mx<kFormat>(chunk); });
}

}  // namespace
}  // namespace cubemm::cpu
