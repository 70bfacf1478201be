// Rounding blocks of floats to MX formats and to int8.
#pragma once

#include "cpu/kernels/convert.hpp"

namespace cubemm::cpu {
namespace {

/// The magnitude_bits of the largest value in each of kLanes blocks. Lanes hold float32 or bf16.
template <class Lanes>
CUBEMM_INLINE I32 largest_of_blocks(const uint8_t* values) {
  constexpr int kBlockBytes = kScaleBlock * sizeof(Lanes{}[0]);
  const auto larger = [](I32 x, I32 y) { return as<I32>(max(as<Lanes>(x), as<Lanes>(y))); };
  const auto of_block = [&](int block) CUBEMM_LAMBDA {
    constexpr int32_t kMagnitudes = kLengthOf<Lanes> == kLanes ? 0x7fffffff : 0x7fff7fff;
    I32 largest = load<I32>(values + block * kBlockBytes) & kMagnitudes;
    CUBEMM_UNROLL
    for (int byte = kVectorBytes; byte < kBlockBytes; byte += kVectorBytes) {
      largest = larger(largest, load<I32>(values + block * kBlockBytes + byte) & kMagnitudes);
    }
    return largest;
  };
  const I32 largest = reduce_each(of_block, larger);
  if constexpr (kLengthOf<Lanes> == kLanes) return largest;
  return max(largest << 16, largest & 0x7fff0000);
}

/// The e8m0 codes for blocks with these largest magnitudes.
template <DType kFormat>
CUBEMM_INLINE I32 scale_codes_for(I32 largest, ScaleRounding rounding) {
  constexpr Element kElement = element_of(kFormat);
  // Each mode is a floor, once this is added to the float's bits.
  const int32_t carry = rounding == ScaleRounding::kFloor ? 0
                        : rounding == ScaleRounding::kEven
                            ? kFloatUnit >> (kElement.mantissa_bits + 1)
                        : rounding == ScaleRounding::kCeil
                            ? kFloatUnit - 1
                            : kFloatUnit - 1 - SmallFloat(kElement).largest_bits() % kFloatUnit;
  // Normalises the top binade of subnormals, which can round up to a scale above the lowest.
  const I32 shortfall = min(largest - kFloatUnit, I32{});
  const I32 exponent = as<I32>(as<U32>(largest + shortfall) + carry) >> kFloatMantissaBits;
  const I32 code = min(max(exponent - kElement.max_exponent, I32{}), splat<I32>(kNanScale - 1));
  return largest < kFloatInfinity ? code : kNanScale;
}

CUBEMM_INLINE void store_low_bytes(void* to, U16 x) {
  using Bytes [[gnu::vector_size(kVectorBytes / 2)]] = uint8_t;
  store(to, __builtin_convertvector(x, Bytes));
}

/// Writes the scales of an MX chunk whose elements are in place. A NaN block's elements are zero.
template <DType kFormat>
CUBEMM_INLINE void finish_blocks(const uint8_t* codes, int blocks, uint8_t* elements,
                                 uint8_t* scales) {
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kScaleBlock);
  bool has_nan = false;
  for (int first = 0; first < blocks; first += kVectorBytes) {
    const int count = min(blocks - first, kVectorBytes);
    const U32 part = load_first(codes + first, count);
    store_first(scales + first, part, count);
    has_nan |= any_above(as<U8>(part), kNanScale - 1);
  }
  for (int block = 0; has_nan && block < blocks; ++block) {
    if (codes[block] == kNanScale) std::memset(elements + block * kBlockBytes, 0, kBlockBytes);
  }
}

/// Rounds bf16 to a small float, two elements to a lane. The scale comes off the exponent field,
/// so that the format's smallest normal number lands in the binade kFirstBinade.
template <DType kFormat>
struct SmallFloatEncoder {
  static constexpr Element kElement = element_of(kFormat);
  /// Binade 0 then rounds to zero, whether or not it stands for subnormals.
  static constexpr int kFirstBinade = kElement.mantissa_bits + 2;
  static constexpr int kDropped = kBf16MantissaBits - kElement.mantissa_bits;

  /// The magnitude that has this code, from the smallest normal one up.
  static constexpr int16_t bits_of(int code) {
    return static_cast<int16_t>((code << kDropped) + ((kFirstBinade - 1) << kBf16MantissaBits));
  }

  /// What to take from the exponent fields.
  CUBEMM_INLINE static I32 shift_for(I32 scale) {
    return scale + (kElement.min_exponent - kFirstBinade);
  }

  CUBEMM_INLINE static U16 encode(U16 x, U16 shift) {
    const auto magnitude = as<I16>(subtract_to_zero(x & 0x7fff, shift));
    // Up to the end of the first binade, codes count units. A float addition rounds to those.
    constexpr int kEvenCodes = min(2 << kElement.mantissa_bits, kElement.largest_code);
    const auto small = as<U32>(min(magnitude, splat<I16>(bits_of(kEvenCodes))));
    constexpr uint32_t kUnits =
        (kFirstBinade - kElement.mantissa_bits + kFloatMantissaBits) * kFloatUnit;
    // Its low half takes away the exponent that `low` leaves in the high half of the codes.
    constexpr uint32_t kCancelling = kUnits + 0x10000 - (kUnits >> 16);
    const F32 low = as<F32>(small << 16) + as<float>(kUnits);
    const F32 high = as<F32>(small & 0xffff0000) + as<float>(kCancelling);
    auto code = as<I16>(as<U32>(low) + (as<U32>(high) << 16));
    if constexpr (kEvenCodes < kElement.largest_code) {
      // From its start, codes are the float's own fields. Each way is too low outside its range.
      constexpr int16_t kBelowHalf = (1 << (kDropped - 1)) - 1 - bits_of(0);
      const I16 limited = min(magnitude, splat<I16>(bits_of(kElement.largest_code)));
      code = max(code, (limited + kBelowHalf + (limited >> kDropped & 1)) >> kDropped);
    }
    return as<U16>(code) | (x >> (16 - kElement.bits) & uint16_t{kElement.sign_bit()});
  }
};

template <DType kFormat>
void quantize_to_floats(ScaleRounding rounding, RowChunk& chunk, uint8_t* elements,
                        uint8_t* scales) {
  using Encoder = SmallFloatEncoder<kFormat>;
  constexpr int kLift = 64;
  const int blocks = chunk.blocks();
  alignas(kCacheLine) uint8_t narrowed[2 * RowChunk::kLength];
  const uint8_t* values = chunk.type == DType::kBFloat16 ? chunk.codes : narrowed;
  if (chunk.type == DType::kFloat16) {
    narrow_to_odd<DType::kFloat16>(chunk.codes, blocks, narrowed);
  } else if (chunk.type != DType::kBFloat16) {
    widen_chunk(chunk, /*applies_scales=*/true);
    narrow_to_odd<DType::kFloat32>(bytes_of(chunk.values), blocks, narrowed);
  }

  uint8_t codes[RowChunk::kBlocks];
  uint32_t shifts[RowChunk::kBlocks];
  int32_t is_tiny[RowChunk::kBlocks];
  I32 any_tiny{};
  for (int first = 0; first < blocks; first += kLanes) {
    const I32 largest = largest_of_blocks<I16>(values + 2 * kScaleBlock * first);
    const I32 code = scale_codes_for<kFormat>(largest, rounding);
    store_bytes(codes + first, as<U32>(code));
    const I32 shift = Encoder::shift_for(code);
    store(shifts + first, as_bf16_exponents(as<U32>(shift < 0 ? shift + kLift : shift)));
    const I32 tiny = (shift < 0) & (largest != 0) & (lane_numbers() < blocks - first);
    store(is_tiny + first, tiny);
    any_tiny |= tiny;
  }
  if (any_above(as<U8>(any_tiny), 0)) [[unlikely]] {
    // These blocks' scales are too small to subtract from an exponent field, and their subnormals
    // may count, so lift them as float32 first.
    widen_chunk(chunk, /*applies_scales=*/true);
    for (int i = 0; i < blocks * kScaleBlock; ++i) {
      if (is_tiny[i / kScaleBlock] != 0) chunk.values[i] *= power_of_two(kLift);
    }
    narrow_to_odd<DType::kFloat32>(bytes_of(chunk.values), blocks, narrowed);
    values = narrowed;
  }

  uint8_t* to = elements;
  for (int block = 0; block < blocks; ++block) {
    const auto shift = as<U16>(splat<U32>(shifts[block]));
    CUBEMM_UNROLL
    for (int i = 0; i < kScaleBlock; i += 2 * kLanes, values += kVectorBytes) {
      const U16 pairs = Encoder::encode(load<U16>(values), shift);
      if constexpr (bit_width(kFormat) == 4) {
        store_bytes(to, as<U32>(pairs) | as<U32>(pairs) >> 12);
      } else {
        store_low_bytes(to, pairs);
      }
      to += storage_bytes(kFormat, 2 * kLanes);
    }
  }
  finish_blocks<kFormat>(codes, blocks, elements, scales);
}

/// Writes `units_of(values, block)` as the nearest integers from -127 to 127.
template <class UnitsOf>
CUBEMM_INLINE void store_units(const RowChunk& chunk, uint8_t* to, UnitsOf units_of) {
  const int blocks = chunk.blocks();
  const float* values = chunk.values;
  for (int block = 0; block < blocks; ++block) {
    CUBEMM_UNROLL
    for (int i = 0; i < kScaleBlock; i += 2 * kLanes, values += 2 * kLanes, to += 2 * kLanes) {
      const I16 units = shuffle<EveryOther<0>>(
          as<I16>(units_of(load<F32>(values), block) + kDropsFraction),
          as<I16>(units_of(load<F32>(values + kLanes), block) + kDropsFraction));
      const auto largest = splat<I16>(int16_t{INT8_MAX});
      store_low_bytes(to, as<U16>(min(max(units, -largest), largest)));
    }
  }
}

template <DType kFormat>
void quantize_to_integers(ScaleRounding rounding, RowChunk& chunk, uint8_t* elements,
                          uint8_t* scales) {
  const int blocks = chunk.blocks();
  widen_chunk(chunk, /*applies_scales=*/true);
  uint8_t codes[RowChunk::kBlocks];
  float inverses[RowChunk::kBlocks];
  for (int first = 0; first < blocks; first += kLanes) {
    const I32 largest = largest_of_blocks<I32>(bytes_of(chunk.values + first * kScaleBlock));
    const I32 code = scale_codes_for<kFormat>(largest, rounding);
    store_bytes(codes + first, as<U32>(code));
    store(inverses + first, scale_bits(max(2 * kScaleBias - code, I32{})));
  }
  store_units(chunk, elements, [&](F32 x, int block) CUBEMM_LAMBDA {
    return x * inverses[block] * power_of_two(-element_of(kFormat).unit_exponent());
  });
  finish_blocks<kFormat>(codes, blocks, elements, scales);
}

inline void quantize_to_int8(RowChunk& chunk, uint8_t* elements, uint8_t* scale_codes) {
  const int blocks = chunk.blocks();
  widen_chunk(chunk, /*applies_scales=*/true);
  float scales[RowChunk::kBlocks];
  float divisors[RowChunk::kBlocks];
  for (int first = 0; first < blocks; first += kLanes) {
    const I32 largest = largest_of_blocks<I32>(bytes_of(chunk.values + first * kScaleBlock));
    const F32 scale = as<F32>(largest) / float{INT8_MAX};
    store(scales + first, largest < kFloatInfinity ? as<I32>(scale) : kFloatNan);
    store(divisors + first, scale > 0 ? scale : 1);
  }
  store_units(chunk, elements, [&](F32 x, int block) CUBEMM_LAMBDA { return x / divisors[block]; });
  std::memcpy(scale_codes, scales, blocks * sizeof(float));
}

inline void quantize_blocks(DType format, ScaleRounding rounding, RowChunk& chunk,
                            uint8_t* elements, uint8_t* scales) {
  if (format == DType::kInt8) return quantize_to_int8(chunk, elements, scales);
  with_type<is_mx>(format, [&]<DType kFormat>() {
    if constexpr (element_of(kFormat).twos_complement) {
      quantize_to_integers<kFormat>(rounding, chunk, elements, scales);
    } else {
      quantize_to_floats<kFormat>(rounding, chunk, elements, scales);
    }
  });
}

}  // namespace
}  // namespace cubemm::cpu
