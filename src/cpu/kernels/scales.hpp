// The two scale policies, for weights whose scale waits until a block's products are summed.
//
//   kBytes                     the size of one scale
//   as_floats(scales)          a vector of columns' scales, to multiply float sums by
//   for_product(scales)        the same, in the form that `product` takes
//   product(weights, scale)    those times one activation scale, which is stored negated
#pragma once

#include "cpu/exponents.hpp"
#include "cpu/kernels/small_float.hpp"

namespace cubemm::cpu {
namespace {

/// e8m0 scales, which multiply by adding exponents.
struct PowerOfTwoScales {
  static constexpr int kBytes = 1;

  /// Twice the scale, which is a normal float32 for every code.
  CUBEMM_INLINE static U32 doubled(U32 codes) { return (codes + 1) << kFloatMantissaBits; }
  CUBEMM_INLINE static U32 as_floats(const uint8_t* scales) { return doubled(widen_bytes(scales)); }
#if defined(CUBEMM_HAS_INT8_SUM)
  CUBEMM_INLINE static U32 for_product(const uint8_t* scales) {
    return (widen_bytes(scales) - kScaleBias) << kFloatMantissaBits;
  }
  /// Takes no multiply port. As an int16, a negative float's upper half saturates at -0 where the
  /// product would underflow.
  CUBEMM_INLINE static F32 product(U32 weights, const uint8_t* scale) {
    return as<F32>(add_saturating(as<I16>(splat<U32>(load<uint32_t>(scale))), as<I16>(weights)));
  }
#endif
};

/// float16 scales of any value or sign.
struct FloatScales {
  static constexpr int kBytes = 2;

  CUBEMM_INLINE static U32 as_floats(const uint8_t* scales) {
    return as<U32>(widen_halves(scales));
  }
  CUBEMM_INLINE static U32 for_product(const uint8_t* scales) { return as_floats(scales); }
  CUBEMM_INLINE static F32 product(U32 weights, const uint8_t* scale) {
    return as<F32>(weights) * splat<F32>(load<float>(scale));
  }
};

template <DType kFormat>
using ScalesOf =
    std::conditional_t<format_of(kFormat).scale == DType::kE8M0, PowerOfTwoScales, FloatScales>;

}  // namespace
}  // namespace cubemm::cpu
