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
    for (int block = 0; block < chunk.rows * chunk.row_blocks; block += kLanes) {
      const I32 largest = largest_of_blocks(chunk.values + block * kMxBlock);
      const auto finite = largest < kFloatInfinity;
      // Normalises the top binade of subnormals, which can round up to a scale above the lowest.
      const I32 shortfall = min(largest - kFloatUnit, I32{});
      const I32 exponent = as<I32>(as<U32>(largest + shortfall) + carry) >> kFloatMantissaBits;
      const I32 code =
          min(max(exponent - mx_format(kFormat).max_exponent, I32{}), splat<I32>(kNanScale - 1));
      store(codes + block, finite ? code : kNanScale);
      store(inverses + block, finite ? scale_bits(2 * kScaleBias - code) : 0);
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

  uint32_t codes[RowChunk::kBlocks];
  float inverses[RowChunk::kBlocks];
};

template <DType kFormat>
void quantize_chunk(ScaleRounding rounding, const RowChunk& chunk, uint8_t* elements,
                    uint8_t* scale_codes) {
  const SmallFloat element(mx_format(kFormat));
  const BlockScales<kFormat> scales(chunk, rounding);
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kMxBlock);
  const int blocks = chunk.rows * chunk.row_blocks;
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

inline void quantize_to_int8(const RowChunk& chunk, uint8_t* elements, uint8_t* scale_codes) {
  constexpr float kLargest = 127;
  // Adding it leaves the nearest integer in the low bits.
  constexpr float kDropsFraction = 1.5F * power_of_two(kFloatMantissaBits);
  const int blocks = chunk.rows * chunk.row_blocks;
  float scales[RowChunk::kBlocks];
  float divisors[RowChunk::kBlocks];
  for (int block = 0; block < blocks; block += kLanes) {
    const I32 largest = largest_of_blocks(chunk.values + block * kMxBlock);
    const F32 scale = as<F32>(largest) / kLargest;
    store(scales + block, largest < kFloatInfinity ? as<I32>(scale) : kFloatNan);
    store(divisors + block, scale > 0 ? scale : 1);
  }
  for (int block = 0; block < blocks; ++block, elements += kMxBlock) {
    store(scale_codes + sizeof(float) * block, scales[block]);
    CUBEMM_UNROLL
    for (int i = 0; i < kMxBlock; i += kLanes) {
      const F32 x = load<F32>(chunk.values + block * kMxBlock + i) / divisors[block];
      const F32 limited = min(max(x, splat<F32>(-kLargest)), splat<F32>(kLargest));
      store_bytes(elements + i, as<U32>(limited + kDropsFraction));
    }
  }
}

inline void quantize_blocks(DType format, ScaleRounding rounding, const RowChunk& chunk,
                            uint8_t* elements, uint8_t* scales) {
  if (format == DType::kInt8) return quantize_to_int8(chunk, elements, scales);
  with_format(format,
              [&]<DType kFormat>() { quantize_chunk<kFormat>(rounding, chunk, elements, scales); });
}

}  // namespace
}  // namespace cubemm::cpu
