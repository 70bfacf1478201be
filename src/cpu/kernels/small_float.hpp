// Conversions between float32 and any narrower float that an Element describes.
#pragma once

#include "cpu/kernels/atoms.hpp"
#include "cubemm/core/formats.hpp"

namespace cubemm::cpu {
namespace {

class SmallFloat {
 public:
  CUBEMM_INLINE explicit SmallFloat(const Element& format)
      : format_(format),
        dropped_bits_(kFloatMantissaBits - format.mantissa_bits),
        smallest_normal_(power_of_two_bits(format.min_exponent)) {}

  /// The float32 bits of a normal magnitude code.
  template <class Int>
  CUBEMM_INLINE Int normal_bits(Int magnitude) const {
    return (magnitude << dropped_bits_) + (smallest_normal_ - kFloatUnit);
  }

  CUBEMM_INLINE int32_t largest_bits() const { return normal_bits(format_.largest_code); }

  CUBEMM_INLINE F32 decode(U32 codes) const {
    const float unit = power_of_two(format_.unit_exponent());
    if (format_.twos_complement) return to_float(as<I32>(codes << 24) >> 24) * unit;
    const I32 magnitude = as<I32>(codes) & (format_.sign_bit() - 1);
    I32 bits = magnitude < (1 << format_.mantissa_bits) ? as<I32>(to_float(magnitude) * unit)
                                                        : normal_bits(magnitude);
    bits = magnitude > format_.largest_code ? kFloatNan : bits;
    if (format_.has_infinity) bits = magnitude == format_.largest_code + 1 ? kFloatInfinity : bits;
    return as<F32>(as<U32>(bits) | (codes << (32 - format_.bits) & kFloatSign));
  }

  /// The nearest code, ties to even, with magnitudes limited to the float32 bits `limit`.
  CUBEMM_INLINE U32 encode(F32 x, int32_t limit) const {
    const I32 limited = min(magnitude_bits(x), splat<I32>(limit));
    const I32 binade = max(limited & kFloatInfinity, splat<I32>(smallest_normal_));
    // The offset's last bit is worth the format's last bit, so the hardware does the rounding. Its
    // low bits hold the binade's first code, so the sum's low bits are the result's code.
    const I32 offset = binade + (binade >> dropped_bits_) +
                       (dropped_bits_ * kFloatUnit - (smallest_normal_ >> dropped_bits_));
    const I32 magnitude = as<I32>(as<F32>(limited) + as<F32>(offset)) & (format_.sign_bit() - 1);
    return as<U32>(magnitude) | (as<U32>(x) >> (32 - format_.bits) & format_.sign_bit());
  }

 private:
  Element format_;
  int dropped_bits_;
  int32_t smallest_normal_;
};

#if !defined(CUBEMM_HAS_HALVES)
inline constexpr Element kHalf{16, 10, -14, 15, 0x7bff, /*has_infinity=*/true};

CUBEMM_INLINE F32 widen_halves(const void* from) {
  return SmallFloat(kHalf).decode(widen_int16(from));
}

template <int kHalfOfPair>
CUBEMM_INLINE F32 widen_half_of_pairs(U32 pairs) {
  return SmallFloat(kHalf).decode(pairs >> (16 * kHalfOfPair));
}

CUBEMM_INLINE void store_halves(void* to, F32 x) {
  constexpr uint32_t kHalfNan = 0x7e00;
  const U32 codes = SmallFloat(kHalf).encode(x, power_of_two_bits(kHalf.max_exponent + 1));
  store_int16(to, magnitude_bits(x) > kFloatInfinity ? kHalfNan : codes);
}
#endif

/// Each lane's value, in the exponent fields of both of its bf16 halves.
CUBEMM_INLINE U16 as_bf16_exponents(U32 values) {
  return as<U16>(values << kBf16MantissaBits | values << (16 + kBf16MantissaBits));
}

CUBEMM_INLINE void store_bf16(void* to, F32 x) {
  const U32 bits = as<U32>(x);
  const U32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  store_int16(to, (magnitude_bits(x) > kFloatInfinity ? bits | kFloatNan : rounded) >> 16);
}

}  // namespace
}  // namespace cubemm::cpu
