// Activations in the form and order that each kernel family reads.
#pragma once

#include <cstddef>

#include "cpu/simd/decode.hpp"
#include "cpu/simd/quantize.hpp"

namespace cubemm::cpu {
namespace {

/// The order in which a decoder yields the kWordLength elements of a word, kDepth to a part.
template <int kWordLength, int kDepth, int kFirstLane>
struct DecodedOrder {
  static constexpr int from(int lane) {
    const int position = (kFirstLane + lane) % kWordLength;
    return kFirstLane + lane - position + position / kDepth +
           position % kDepth * (kWordLength / kDepth);
  }
};

/// Finds the ExponentRange of floats.
class RangeFinder {
 public:
  CUBEMM_INLINE void include(F32 x) {
    const I32 magnitude = magnitude_bits(x);
    largest_ = max(largest_, magnitude);
    below_smallest_ = min(below_smallest_, as<U32>(magnitude) - 1);  // zero wraps out of the way
  }

  CUBEMM_INLINE ExponentRange range(DType type) const {
    const int32_t largest = reduce_max(largest_)[0];
    const auto smallest = static_cast<int32_t>(reduce_min(below_smallest_)[0] + 1);
    ExponentRange range;
    if (largest == 0) return range;
    const int high = largest > kFloatInfinity    ? ExponentRange::kNan
                     : largest == kFloatInfinity ? ExponentRange::kInfinite
                                                 : largest / kFloatUnit - kFloatBias + 1;
    const int fraction_bits = is_mx(type) || type == DType::kBFloat16 ? kBf16MantissaBits
                              : type == DType::kFloat16               ? 10
                                                                      : kFloatMantissaBits;
    range.include(smallest / kFloatUnit - kFloatBias - fraction_bits, high);
    return range;
  }

 private:
  I32 largest_{};
  U32 below_smallest_ = ~U32{};
};

/// Calls `write(values, block)` for each block, with its values in decoded order.
template <int kDepth, class Write>
CUBEMM_INLINE void for_each_block(const Pairing& pairing, const RowChunk& chunk, Write write) {
  const auto run = [&]<int kWordLength>() CUBEMM_LAMBDA {
    const int blocks = chunk.blocks;
    for (int block = 0; block < blocks; ++block) {
      F32 values[kBlockVectors];
      CUBEMM_UNROLL
      for (int i = 0; i < kBlockVectors; i += 2) {
        const F32 first = load<F32>(chunk.values + block * kMxBlock + i * kLanes);
        const F32 second = load<F32>(chunk.values + block * kMxBlock + (i + 1) * kLanes);
        values[i] = shuffle<DecodedOrder<kWordLength, kDepth, 0>>(first, second);
        values[i + 1] = shuffle<DecodedOrder<kWordLength, kDepth, kLanes>>(first, second);
      }
      write(values, block);
    }
  };
  if (!is_mx(pairing.weights)) {
    run.template operator()<kDepth>();
  } else if (bit_width(pairing.weights) == 4) {
    run.template operator()<8>();
  } else {
    run.template operator()<4>();
  }
}

/// The same with the scales multiplied in. Returns the values' range.
template <class Write>
CUBEMM_INLINE ExponentRange for_each_scaled_block(const Pairing& pairing, const RowChunk& chunk,
                                                  Write write) {
  RangeFinder finder;
  for_each_block<2>(pairing, chunk, [&](F32* values, int block) CUBEMM_LAMBDA {
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      if (chunk.scaled) values[i] *= chunk.scales[block];
      finder.include(values[i]);
    }
    write(values, block);
  });
  return finder.range(pairing.values);
}

inline constexpr int kFp32BlockBytes = 4 * kMxBlock;

inline ExponentRange lay_out_fp32(const Pairing& pairing, const RowChunk& chunk, uint8_t* a,
                                  int64_t stride) {
  return for_each_scaled_block(pairing, chunk, [&](const F32* values, int block) {
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      store(a + block * stride + i * kVectorBytes, values[i]);
    }
  });
}

inline constexpr int kBf16BlockBytes = 2 * kMxBlock;

struct HighWords {
  static constexpr int from(int lane) { return 2 * lane + 1; }
};

inline ExponentRange lay_out_bf16(const Pairing& pairing, const RowChunk& chunk, uint8_t* a,
                                  int64_t stride) {
  return for_each_scaled_block(pairing, chunk, [&](const F32* values, int block) {
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockVectors; i += 2) {
      store(a + block * stride + i / 2 * kVectorBytes,
            shuffle<HighWords>(as<U16>(values[i]), as<U16>(values[i + 1])));
    }
  });
}

struct Int8Block {
  int8_t units[kMxBlock];
  uint32_t start;  // cancels the weights' unsigned_offset
  uint32_t scale;  // becomes the float32 worth of one product once a weight's exponent is added
};

template <class Sum>
ExponentRange lay_out_int8(const Pairing& pairing, const RowChunk& chunk, uint8_t* a,
                           int64_t stride) {
  const int unit = is_mx(pairing.values) ? mx_format(pairing.values).unit_exponent() : 0;
  const int exponent = unit + mx_format(pairing.weights).unit_exponent() - kScaleBias;
  const int offset = unsigned_offset(pairing.weights);
  const int blocks = chunk.blocks;

  // A block's sum of the first two bytes of each quad, plus 2^16 times that of the last two.
  I32 halves[RowChunk::kBlocks];
  const I32 shifts = (lane_numbers() & 2) * 8;
  for_each_block<4>(pairing, chunk, [&](const F32* values, int block) {
    halves[block] = I32{};
    CUBEMM_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      const U32 units = as<U32>(truncate(values[i] * power_of_two(-unit)));
      store_bytes(a + block * stride + i * kLanes, units);
      halves[block] += as<I32>(units << as<U32>(shifts));
    }
  });

  RangeFinder finder;
  for (int first = 0; first < blocks; first += kLanes) {
    const int count = min(kLanes, blocks - first);
    const I32 sums = reduce_each([&](int i) { return i < count ? halves[first + i] : I32{}; },
                                 [](I32 x, I32 y) { return x + y; });
    const auto exists = lane_numbers() < count;
    const F32 largest = exists ? as<F32>(largest_of_blocks(chunk.values + first * kMxBlock)) : 0;
    const F32 scales = exists ? load<F32>(chunk.scales + first) : 1;
    finder.include(largest * scales);
    finder.include(largest != 0 ? scales * power_of_two(unit) : 0);
    // A zero block's scale is arbitrary, and must not overflow into a NaN.
    const U32 worth =
        as<U32>(largest != 0 ? scales : 1) + static_cast<uint32_t>(exponent) * kFloatUnit;
    for (int i = 0; i < count; ++i) {
      uint8_t* to = a + (first + i) * stride;
      const auto low = static_cast<int16_t>(sums[i]);
      store(to + offsetof(Int8Block, start),
            Sum::start(-offset * low, -offset * ((sums[i] - low) >> 16)));
      store(to + offsetof(Int8Block, scale), worth[i]);
    }
  }
  return finder.range(pairing.values);
}

}  // namespace
}  // namespace cubemm::cpu
