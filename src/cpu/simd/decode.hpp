// Decoders turn one word of codes per column into kParts vectors that a dot instruction takes:
//
//   kHasScales, prepare(scales) a block's e8m0 codes, in the form that decode wants
//   decode<part>(word, scale)
//   Plain                       a faster decoder with the same results, for blocks marked plain
//
// An MX part takes every kParts-th element of the word, and lay_out.hpp orders activations to
// match. Dense parts keep their order.
// Scales are applied without checks. The careful path redoes any output whose range breaks that.
#pragma once

#include <bit>
#include <type_traits>

#include "cpu/panel.hpp"
#include "cpu/simd/small_float.hpp"

namespace cubemm::cpu {
namespace {

/// Words that the dot instruction takes as they are.
struct Decoded {
  using Plain = Decoded;
  static constexpr bool kHasScales = false;
  static constexpr int kParts = 1;

  template <int>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    return word;
  }
};

/// Each column's value, in the exponent fields of both of its bf16 halves.
CUBEMM_INLINE U16 as_bf16_exponents(U32 values) {
  return as<U16>(values << kBf16MantissaBits | values << (16 + kBf16MantissaBits));
}

constexpr uint16_t bf16_exponent(int value) {
  return static_cast<uint16_t>(value * (1 << kBf16MantissaBits));
}

/// FP4 to scaled bf16 pairs. The table's values are huge, and scaling subtracts from their
/// exponents with saturation, which leaves zero alone.
template <DType kFormat>
struct Fp4Pairs {
  using Plain = Fp4Pairs;
  static constexpr bool kHasScales = true;
  static constexpr int kParts = 4;
  static constexpr int kTableExponent = 125;
  static constexpr Table<uint16_t> kValues{[](int code) {
    constexpr MxFormat kElement = mx_format(kFormat);
    const auto units = static_cast<float>(kElement.units(code % 8));
    const float value = units * power_of_two(kElement.unit_exponent() + kTableExponent);
    return units == 0 ? 0 : as<uint32_t>(code < 8 ? value : -value) >> 16;
  }};

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    return as<U32>(bf16_exponent(kScaleBias + kTableExponent) - as_bf16_exponents(scales));
  }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    return as<U32>(
        subtract_to_zero(look_up_words<4 * kPart, kValues>(as<U16>(word)), as<U16>(scale)));
  }
};

/// Each word's low or high byte, sign-extended and shifted left, over bits that may be anything.
template <int kByte, int kShift>
CUBEMM_INLINE U16 signed_byte(U16 words) {
  return as<U16>(as<I16>(kByte == 0 ? words << 8 : words) >> (8 - kShift));
}

/// FP8 to scaled bf16 pairs. Normal numbers only need their fields moved.
template <DType kFormat, bool kOnlyNormals = false>
struct Fp8Pairs {
  using Plain = Fp8Pairs<kFormat, true>;
  static constexpr bool kHasScales = true;
  static constexpr int kParts = 2;
  static constexpr int kMantissaBits = mx_format(kFormat).mantissa_bits;
  static constexpr int kShift = kBf16MantissaBits - kMantissaBits;
  static constexpr uint8_t kSmallestNormal = 1 << kMantissaBits;

  /// What to add to a magnitude to move it into a format with room below for the subnormals.
  static constexpr Table<uint8_t> kNormalise{[](int code) {
    if (code == 0 || code > kSmallestNormal) return 0;
    const int binade = static_cast<int>(std::bit_width(static_cast<unsigned>(code))) - 1;
    return (binade << kMantissaBits) + (code << (kMantissaBits - binade)) - code;
  }};

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    constexpr MxFormat kElement = mx_format(kFormat);
    constexpr int kLowest = kOnlyNormals ? kElement.min_exponent : kElement.unit_exponent();
    return as<U32>(as_bf16_exponents(scales) + bf16_exponent(kLowest - 1));
  }

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    if constexpr (kOnlyNormals) {
      constexpr uint16_t kFields = 0x8000 | 0x7f << kShift;
      return as<U32>((signed_byte<kPart, kShift>(as<U16>(word)) & kFields) + as<U16>(scale));
    } else {
      const U8 magnitudes = as<U8>(word) & 0x7f;
      const U8 normalised =
          magnitudes + look_up_bytes(kNormalise, min(magnitudes, splat<U8>(kSmallestNormal)));
      const U16 moved = signed_byte<kPart, kShift>(as<U16>(normalised)) & (0xff << kShift);
      const U16 scaled = moved != 0 ? moved + as<U16>(scale) : 0;
      return as<U32>(scaled) | (word << (8 - 8 * kPart) & 0x80008000);
    }
  }
};

/// MXINT8 to scaled bf16 pairs, by way of float32.
struct Int8Pairs {
  using Plain = Int8Pairs;
  static constexpr bool kHasScales = true;
  static constexpr int kParts = 2;

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    return as<U32>(as<I32>(scales) + mx_format(DType::kMxInt8).unit_exponent())
           << kFloatMantissaBits;
  }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    const auto value_of = [&](int byte) {
      return as<U32>(to_float(as<I32>(word << (24 - 8 * byte)) >> 24) * as<F32>(scale));
    };
    return value_of(kPart) >> 16 | value_of(kPart + 2);
  }
};

template <DType kType>
constexpr auto pair_decoder() {
  if constexpr (kType == DType::kBFloat16) {
    return Decoded{};
  } else if constexpr (bit_width(kType) == 4) {
    return Fp4Pairs<kType>{};
  } else if constexpr (mx_format(kType).twos_complement) {
    return Int8Pairs{};
  } else {
    return Fp8Pairs<kType>{};
  }
}

template <DType kType>
using PairDecoder = decltype(pair_decoder<kType>());

/// Splits each bf16 pair into two float32 vectors.
template <class Pairs>
struct SplitPairs {
  using Plain = SplitPairs<typename Pairs::Plain>;
  static constexpr bool kHasScales = Pairs::kHasScales;
  static constexpr int kParts = 2 * Pairs::kParts;

  CUBEMM_INLINE static U32 prepare(U32 scales) { return Pairs::prepare(scales); }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    const U32 pairs = Pairs::template decode<kPart / 2>(word, scale);
    return kPart % 2 == 0 ? pairs << 16 : pairs & 0xffff0000;
  }
};

struct HalfPairs {
  using Plain = HalfPairs;
  static constexpr bool kHasScales = false;
  static constexpr int kParts = 2;

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    return as<U32>(widen_half_of_pairs<kPart>(word));
  }
};

template <DType kType>
constexpr auto float_decoder() {
  if constexpr (kType == DType::kFloat32) {
    return Decoded{};
  } else if constexpr (kType == DType::kFloat16) {
    return HalfPairs{};
  } else {
    return SplitPairs<PairDecoder<kType>>{};
  }
}

template <DType kType>
using FloatDecoder = decltype(float_decoder<kType>());

/// Packed int8 to pairs of int16.
struct Int16Pairs {
  using Plain = Int16Pairs;
  static constexpr bool kHasScales = false;
  static constexpr int kParts = 2;

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    const U32 pair = word >> (16 * kPart);
    return as<U32>(as<U16>((pair & 0xff) | (pair << 8 & 0xff0000)) - 128);
  }
};

/// The bits to flip in a signed byte for the int8 instructions, which may want unsigned weights.
#if defined(CUBEMM_HAS_SIGNED_WEIGHTS)
inline constexpr uint32_t kQuadFlip = 0;
#else
inline constexpr uint32_t kQuadFlip = kInt8Flip;
#endif

/// Packed int8, whose sign bits are flipped, to signed quads.
struct SignedQuads {
  using Plain = SignedQuads;
  static constexpr bool kHasScales = false;
  static constexpr int kParts = 1;

  template <int>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    return word ^ kInt8Flip;
  }
};

/// What makes an integral format's values unsigned, where the int8 instructions need that.
constexpr int unsigned_offset(DType format) {
  if (kQuadFlip == 0) return 0;
  const MxFormat& element = mx_format(format);
  return element.twos_complement ? 128 : static_cast<int>(element.units(element.largest_code));
}

/// Integral formats to quads of unscaled units plus kOffset.
template <DType kFormat, int kOffset = unsigned_offset(kFormat)>
struct Quads {
  using Plain = Quads;
  static constexpr bool kHasScales = true;
  static constexpr int kParts = 8 / bit_width(kFormat);
  static constexpr Table<uint8_t> kUnits{[](int code) {
    const int64_t units = mx_format(kFormat).units(code % 8);
    return kOffset + (code < 8 ? units : -units);
  }};

  CUBEMM_INLINE static U32 prepare(U32 scales) { return scales << kFloatMantissaBits; }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    if constexpr (mx_format(kFormat).twos_complement) return word ^ (kOffset * 0x01010101U);
    return as<U32>(look_up_bytes(kUnits, as<U8>(word >> (4 * kPart))));
  }
};

/// MX blocks after decode_run. Only the int8 family has scales left to apply.
struct DecodedBlocks : Decoded {
  using Plain = DecodedBlocks;
  static constexpr bool kHasScales = true;

  CUBEMM_INLINE static U32 prepare(U32 scales) { return Quads<DType::kE2M1>::prepare(scales); }
};

}  // namespace
}  // namespace cubemm::cpu
