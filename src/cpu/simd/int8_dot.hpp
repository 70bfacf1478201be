#pragma once

#include "cpu/simd/family.hpp"

namespace cubemm::cpu {
namespace {

/// Sums each block exactly in integers, then scales it into the float32 total.
struct Int8Dot {
  using Sum = U32;
  template <DType kFormat>
  using Decoder = Quads<kFormat>;
  static constexpr int kSteps = kMxBlock / 4;
  static constexpr int kBlockBytes = sizeof(Int8Block);
  static constexpr bool kScalesBlocks = true;
  static constexpr auto kLayOut = lay_out_int8<Int8Sum>;

  static constexpr bool is_exact_for(DType format) {
    return mx_format(format).is_integral() && (bit_width(format) == 4 || Int8Sum::kTakesFullBytes);
  }
  CUBEMM_INLINE static U32 start(const uint8_t* block) {
    return splat<U32>(load<uint32_t>(block + offsetof(Int8Block, start)));
  }
  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    Int8Sum::add(sum, weights, activations);
  }
  /// Adding exponents multiplies the two scales without taking a multiply port.
  CUBEMM_INLINE static F32 finish(F32 total, U32 sum, U32 weight_scale, const uint8_t* block) {
    const U32 scale = weight_scale + load<uint32_t>(block + offsetof(Int8Block, scale));
    return multiply_add(to_float(Int8Sum::finish(sum)), as<F32>(scale), total);
  }
};

}  // namespace
}  // namespace cubemm::cpu
