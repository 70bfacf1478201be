// Decoders turn one word of codes per column into kParts vectors that a dot instruction takes:
//
//   decode<part>(word, scale)
//   kHasScales, prepare(scales)   a block's e8m0 codes, in the form that decode wants
//   kDefersScale, Scales          decode leaves the scale to this policy of scales.hpp, which
//                                 applies it to the block's sum
//   kLift                         values come out 2^kLift times too large; see exponents.hpp
//   ForNormals                    a faster decoder with the same results, for the blocks that the
//                                 panel's flags mark
//
// Scaled formats yield a word's elements in the order that suits them, and lay_out.hpp orders the
// activations to match. Dense types keep their order.
// Scales are applied without checks. Columns whose exponents wrap are recomputed afterwards.
#pragma once

#include <bit>
#include <type_traits>

#include "cpu/kernels/scales.hpp"
#include "cpu/pack/panel.hpp"

namespace cubemm::cpu {
namespace {

/// Decoders have only static members, and are never constructed but to name their type.
template <class NormalsDecoder, int kPartCount, bool kScaled = true>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility)
struct DecoderDefaults {
  using ForNormals = NormalsDecoder;
  using Scales = PowerOfTwoScales;
  static constexpr int kParts = kPartCount;
  static constexpr bool kHasScales = kScaled;
  static constexpr bool kDefersScale = false;
  static constexpr int kLift = 0;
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
  return element_of(format).nibble_units[code];
}

/// The largest magnitude of an integral format, in units.
constexpr int largest_units(DType format) {
  int largest = element_of(format).twos_complement ? 128 : 0;
  for (const int8_t units : element_of(format).nibble_units) {
    largest = max<int>(largest, units < 0 ? -units : units);
  }
  return largest;
}

/// FP4 to scaled bf16 pairs. The table's values are huge, and scaling subtracts from their
/// exponents with saturation, which leaves zero alone.
template <DType kFormat>
struct Fp4Pairs : DecoderDefaults<Fp4Pairs<kFormat>, 4> {
  static constexpr int kLift = normalising_lift(kFormat);
  static constexpr int kTableExponent = 125;
  static constexpr Table<uint16_t> kValues{[](int code) {
    const float unit = power_of_two(element_of(kFormat).unit_exponent() + kTableExponent);
    return as<uint32_t>(static_cast<float>(nibble_units(kFormat, code)) * unit) >> 16;
  }};

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    return as<U32>(bf16_exponent(kScaleBias + kTableExponent - kLift) - as_bf16_exponents(scales));
  }
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    return as<U32>(
        subtract_to_zero(look_up_int16<4 * kPart, kValues>(as<U16>(word)), as<U16>(scale)));
  }
};

/// Each word's low or high byte, sign-extended and shifted left, over bits that may be anything.
template <int kByte, int kShift>
CUBEMM_INLINE U16 signed_byte(U16 words) {
  return as<U16>(as<I16>(kByte == 0 ? words << 8 : words) >> (8 - kShift));
}

/// FP8 to scaled bf16 pairs. With kAllNormal the fields only need moving, since each column's block
/// holds either normal numbers with a scale code above 0, or zeros with scale code 0.
template <DType kFormat, bool kAllNormal = false>
struct Fp8Pairs : DecoderDefaults<Fp8Pairs<kFormat, true>, 2> {
  static constexpr int kLift = normalising_lift(kFormat);
  static constexpr int kMantissaBits = element_of(kFormat).mantissa_bits;
  static constexpr int kShift = kBf16MantissaBits - kMantissaBits;
  static constexpr uint8_t kSmallestNormal = 1 << kMantissaBits;

  /// What to add to a magnitude to move it into a format with room below for the subnormals.
  static constexpr Table<uint8_t> kNormalise{[](int code) {
    if (code == 0 || code > kSmallestNormal) return 0;
    const int binade = static_cast<int>(std::bit_width(static_cast<unsigned>(code))) - 1;
    return (binade << kMantissaBits) + (code << (kMantissaBits - binade)) - code;
  }};

  CUBEMM_INLINE static U8 normalise(U8 codes) {
#if defined(CUBEMM_HAS_WIDE_LOOK_UP)
    static constexpr auto kAll = [] {
      WideTable all{};
      for (int code = 0; code < 128; ++code) {
        all.entries[code] =
            static_cast<uint8_t>(code + kNormalise.entries[min<int>(code, kSmallestNormal)]);
      }
      return all;
    }();
    return look_up_wide(kAll, codes);
#else
    const U8 magnitudes = codes & 0x7f;
    const U8 indexes = min(magnitudes, splat<U8>(kSmallestNormal));
#if defined(CUBEMM_HAS_BYTE_SHUFFLE)
    return magnitudes + shuffle_bytes(load<U8>(kNormalise.entries), indexes);  // spares a mask
#else
    return magnitudes + look_up_bytes(kNormalise, indexes);
#endif
#endif
  }

  CUBEMM_INLINE static U32 prepare(U32 scales) {
    // The lift is such that a normalised code needs only the scale's own code added.
    static_assert(kLift == 1 - element_of(kFormat).unit_exponent());
    if constexpr (kAllNormal) scales = min(scales + kMantissaBits, scales * 4);  // keeps 0 as it is
    return as<U32>(as_bf16_exponents(scales));
  }

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    if constexpr (kAllNormal) {
      constexpr uint16_t kFields = 0x8000 | 0x7f << kShift;
      return as<U32>((signed_byte<kPart, kShift>(as<U16>(word)) & kFields) + as<U16>(scale));
    } else {
      const U16 normalised = as<U16>(normalise(as<U8>(word)));
      const U16 moved = kPart == 0 ? (normalised & 0xff) << kShift
                                   : normalised >> (8 - kShift) & uint16_t{0xff << kShift};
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
inline constexpr auto kUnsignedOffsets = [] {
  ByType<uint8_t> offsets;
  for (const Format& format : kFormatTable) {
    offsets[format.type] = kQuadFlip == 0 ? 0 : largest_units(format.type);
  }
  return offsets;
}();

/// Integral formats to quads of unscaled units plus kOffset.
template <DType kFormat, int kOffset = kUnsignedOffsets[kFormat]>
struct Quads : DecoderDefaults<Quads<kFormat, kOffset>, 8 / bit_width(kFormat)> {
  using Scales = ScalesOf<kFormat>;
  static constexpr bool kDefersScale = true;
  static constexpr int kLift = -element_of(kFormat).unit_exponent();
  static constexpr Table<uint8_t> kUnits{
      [](int code) { return kOffset + nibble_units(kFormat, code); }};

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    if constexpr (element_of(kFormat).twos_complement) return word ^ (kOffset * 0x01010101U);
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

/// Integral formats to float32 units.
template <DType kFormat>
struct UnitFloats : DecoderDefaults<UnitFloats<kFormat>, 32 / bit_width(kFormat)> {
  using Scales = ScalesOf<kFormat>;
#if defined(CUBEMM_HAS_FLOAT_LOOK_UP)
  static constexpr bool kIsLookedUp = bit_width(kFormat) == 4;
#else
  static constexpr bool kIsLookedUp = false;
#endif
  static constexpr bool kDefersScale = true;
  // Converting a byte at the top of its word multiplies it by 2^24.
  static constexpr int kLift = normalising_lift(kFormat) + (kIsLookedUp ? kUnitLift : 24);
  static constexpr Table<float> kFloats{
      [](int code) { return nibble_units(kFormat, code) * (1 << kUnitLift); }};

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

/// Integral formats to bf16 pairs of units, by way of float32.
template <DType kFormat>
struct UnitBf16Pairs : DecoderDefaults<UnitBf16Pairs<kFormat>, 16 / bit_width(kFormat)> {
  using Floats = UnitFloats<kFormat>;
  using Scales = ScalesOf<kFormat>;
  static constexpr bool kDefersScale = true;
  static constexpr int kLift = Floats::kLift;

  /// Part i pairs element i of the word with the one half a word later.
  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 scale) {
    constexpr int kHalfWord = Floats::kParts / 2;
    constexpr int kFirst = kPart % 2 * kHalfWord + kPart / 2;  // Floats yields the even ones first
    return Floats::template decode<kFirst>(word, scale) >> 16 |
           Floats::template decode<kFirst + kHalfWord / 2>(word, scale);
  }
};

template <DType kType>
constexpr auto pair_decoder() {
  if constexpr (kType == DType::kBFloat16) {
    return Decoded{};
  } else if constexpr (!element_of(kType).is_integral()) {
    return Fp8Pairs<kType>{};
  } else if constexpr (bit_width(kType) == 4 && format_of(kType).scale == DType::kE8M0) {
    return Fp4Pairs<kType>{};
  } else {
    return UnitBf16Pairs<kType>{};
  }
}

template <DType kType>
using PairDecoder = decltype(pair_decoder<kType>());

/// Splits each bf16 pair into two float32 vectors.
template <class Pairs>
struct SplitPairs : DecoderDefaults<SplitPairs<typename Pairs::ForNormals>, 2 * Pairs::kParts,
                                    Pairs::kHasScales> {
  static constexpr int kLift = Pairs::kLift;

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
  } else if constexpr (element_of(kType).is_integral()) {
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

/// 8-bit integral formats to pairs of int16 units.
template <DType kFormat>
struct UnitInt16Pairs : DecoderDefaults<UnitInt16Pairs<kFormat>, 2> {
  using Scales = ScalesOf<kFormat>;
  static constexpr bool kDefersScale = true;
  // Leaving each byte at the top of its int16 saves a shift, and lifts it by 2^8. With e8m0 scales
  // that would make huge weights wrap sooner.
  static constexpr bool kStaysAtTop = std::is_same_v<Scales, FloatScales>;
  static constexpr int kLift = (kStaysAtTop ? 8 : 0) - element_of(kFormat).unit_exponent();

  template <int kPart>
  CUBEMM_INLINE static U32 decode(U32 word, U32 /*scale*/) {
    if constexpr (kStaysAtTop) return kPart == 0 ? as<U32>(as<U16>(word) << 8) : word & 0xff00ff00;
    return as<U32>(signed_byte<kPart, 0>(as<U16>(word)));
  }
};

/// Blocks that need no decoding, such as expanded ones. They may have scales left to apply.
template <bool kDefers, class ScalePolicy = PowerOfTwoScales>
struct DecodedBlocks : Decoded {
  using Scales = ScalePolicy;
  using ForNormals = DecodedBlocks;
  static constexpr bool kHasScales = true;
  static constexpr bool kDefersScale = kDefers;
};

}  // namespace
}  // namespace cubemm::cpu
