// Decoders turn one word of codes per column into kParts vectors that a dot instruction takes:
//
//   kHasScales, prepare(scales) a block's e8m0 codes, in the form that decode wants
//   decode<part>(word, scale)
//   kDefersScale                decode leaves out the scale, which prepare makes a float32
//   Plain                       a faster decoder with the same results, for blocks marked plain
//
// MX parts take a word's elements in the order that suits them, and lay_out.hpp orders activations
// to match. Dense parts keep their order.
// Scales are applied without checks. The careful path redoes any output whose range breaks that.
#pragma once

#include <bit>
#include <type_traits>

#include "cpu/panel.hpp"
#include "cpu/simd/small_float.hpp"

namespace cubemm::cpu {
namespace {

/// Decoders have only static members, and are never constructed but to name their type.
template <class PlainDecoder, int kPartCount, bool kScaled = true>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility)
struct DecoderDefaults {
  using Plain = PlainDecoder;
  static constexpr int kParts = kPartCount;
  static constexpr bool kHasScales = kScaled;
  static constexpr bool kDefersScale = false;
};

/// Words that the dot instruction takes as they are.
struct Decoded : DecoderDefaults<Decoded, 1, false> {
  template <int>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    return word;
  }
};

constexpr uint16_t bf16_exponent(int value) {
  return static_cast<uint16_t>(value * (1 << kBf16MantissaBits));
}

constexpr int64_t nibble_units(DType format, int code) {
  return mx_format(format).units(code % 8) * (code < 8 ? 1 : -1);
}

/// FP4 to scaled bf16 pairs. The table's values are huge, and scaling subtracts from their
/// exponents with saturation, which leaves zero alone.
template <DType kFormat>
struct Fp4Pairs : DecoderDefaults<Fp4Pairs<kFormat>, 4> {
  static constexpr int kTableExponent = 125;
  static constexpr Table<uint16_t> kValues{[](int code) {
    const float unit = power_of_two(mx_format(kFormat).unit_exponent() + kTableExponent);
    return as<uint32_t>(static_cast<float>(nibble_units(kFormat, code)) * unit) >> 16;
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
struct Fp8Pairs : DecoderDefaults<Fp8Pairs<kFormat, true>, 2> {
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

/// The bits to flip in a signed byte for the int8 instructions, which may want unsigned weights.
#if defined(CUBEMM_HAS_SIGNED_WEIGHTS)
inline constexpr uint32_t kQuadFlip = 0;
#else
inline constexpr uint32_t kQuadFlip = kInt8Flip;
#endif

/// Packed int8, whose sign bits are flipped, to signed quads.
struct SignedQuads : DecoderDefaults<SignedQuads, 1, false> {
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
struct Quads : DecoderDefaults<Quads<kFormat, kOffset>, 8 / bit_width(kFormat)> {
  static constexpr Table<uint8_t> kUnits{
      [](int code) { return kOffset + nibble_units(kFormat, code); }};

  CUBEMM_INLINE static U32 prepare(U32 scales) { return scales << kFloatMantissaBits; }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    if constexpr (mx_format(kFormat).twos_complement) return word ^ (kOffset * 0x01010101U);
    return as<U32>(look_up_bytes(kUnits, as<U8>(word >> (4 * kPart))));
  }
};

#if defined(CUBEMM_HAS_BYTE_SHUFFLE)
/// Each byte of kPicks says which byte of the same word goes there, and 0x80 that none does.
template <uint32_t kPicks>
CUBEMM_INLINE U32 pick_bytes(U32 words) {
  const U32 word_starts = as<U32>(lane_numbers()) % 4 * 0x04040404;
  return as<U32>(shuffle_bytes(as<U8>(words), as<U8>(word_starts + kPicks)));
}
#endif

/// Each word's byte kByte, moved to the top with zeros below.
template <int kByte>
CUBEMM_INLINE I32 to_top_byte(U32 words) {
#if defined(CUBEMM_HAS_BYTE_SHUFFLE)
  if constexpr (kByte == 1 || kByte == 2) return as<I32>(pick_bytes<kByte << 24 | 0x808080>(words));
#endif
  const U32 moved = words << (24 - 8 * kByte);
  return as<I32>(kByte == 0 ? moved : moved & 0xff000000);
}

/// Integral formats to float32 units, which a word's top byte multiplies by 2^kUnitShift.
template <DType kFormat>
struct UnitFloats : DecoderDefaults<UnitFloats<kFormat>, 32 / bit_width(kFormat)> {
  static constexpr bool kDefersScale = true;
  static constexpr Table<float> kFloats{
      [](int code) { return nibble_units(kFormat, code) * (1 << kUnitShift); }};

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    return as<U32>(as<I32>(scales) + (mx_format(kFormat).unit_exponent() - kUnitShift))
           << kFloatMantissaBits;
  }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    if constexpr (bit_width(kFormat) == 8) {
      return as<U32>(to_float(to_top_byte<kPart / 2 + kPart % 2 * 2>(word)));
    } else {
#if defined(CUBEMM_HAS_FLOAT_LOOK_UP)
      return as<U32>(look_up_floats(kFloats, word >> (kPart % 4 * 8 + kPart / 4 * 4)));
#else
      const U32 units = Quads<kFormat, 0>::template decode<kPart / 4>(word, U32{});
      return as<U32>(to_float(to_top_byte<kPart % 4>(units)));
#endif
    }
  }
};

/// MXINT8 to bf16 pairs of units, by way of float32.
struct Int8Pairs : DecoderDefaults<Int8Pairs, 2> {
  using Floats = UnitFloats<DType::kMxInt8>;
  static constexpr bool kDefersScale = true;

  CUBEMM_INLINE static U32 prepare(U32 scales) { return Floats::prepare(scales); }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    return Floats::decode<2 * kPart>(word, scale) >> 16 |
           Floats::decode<2 * kPart + 1>(word, scale);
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
struct SplitPairs
    : DecoderDefaults<SplitPairs<typename Pairs::Plain>, 2 * Pairs::kParts, Pairs::kHasScales> {
  CUBEMM_INLINE static U32 prepare(U32 scales) { return Pairs::prepare(scales); }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    const U32 pairs = Pairs::template decode<kPart / 2>(word, scale);
    return kPart % 2 == 0 ? pairs << 16 : pairs & 0xffff0000;
  }
};

struct HalfPairs : DecoderDefaults<HalfPairs, 2, false> {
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
  } else if constexpr (is_mx(kType) && mx_format(kType).is_integral()) {
    return UnitFloats<kType>{};
  } else {
    return SplitPairs<PairDecoder<kType>>{};
  }
}

template <DType kType>
using FloatDecoder = decltype(float_decoder<kType>());

/// Packed int8 to pairs of int16.
struct Int16Pairs : DecoderDefaults<Int16Pairs, 2, false> {
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
#if defined(CUBEMM_HAS_BYTE_SHUFFLE)
    const U32 pair = pick_bytes<0x80018000 + kPart * 0x00020002>(word);
#else
    const U32 pair = (word >> (16 * kPart) & 0xff) | (word >> (16 * kPart) << 8 & 0xff0000);
#endif
    return as<U32>(as<U16>(pair) - 128);
  }
};

/// A part with its scale, whether or not the decoder defers that.
template <class Decoder, int kPart>
CUBEMM_INLINE U32 decode_scaled(U32 word, U32 scale) {
  const U32 part = Decoder::template decode<kPart>(word, scale);
  if constexpr (!Decoder::kDefersScale) return part;
  const auto scaled = [&](U32 x) CUBEMM_LAMBDA { return as<U32>(as<F32>(x) * as<F32>(scale)); };
  if constexpr (!std::is_same_v<Decoder, Int8Pairs>) return scaled(part);
  return scaled(part << 16) >> 16 | scaled(part & 0xffff0000);
}

/// MX blocks after decode_run. Only the int8 family has scales left to apply.
struct DecodedBlocks : Decoded {
  using Plain = DecodedBlocks;
  static constexpr bool kHasScales = true;

  CUBEMM_INLINE static U32 prepare(U32 scales) { return Quads<DType::kE2M1>::prepare(scales); }
};

}  // namespace
}  // namespace cubemm::cpu
