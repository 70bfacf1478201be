// Activation functions, each within a few float32 roundings of the exact value.
#pragma once

#include "cpu/kernels/atoms.hpp"
#include "cubemm/core/epilogue.hpp"

namespace cubemm::cpu {
namespace {

template <size_t kCount>
CUBEMM_INLINE F32 polynomial(F32 x, const float (&rising)[kCount]) {
  auto sum = splat<F32>(rising[kCount - 1]);
  CUBEMM_UNROLL
  for (size_t i = kCount - 1; i > 0; --i) sum = multiply_add(sum, x, splat<F32>(rising[i - 1]));
  return sum;
}

/// e^-|x|, and 0 where that is below the normal range or x is NaN.
CUBEMM_INLINE F32 decay(F32 x) {
  constexpr float kLargest = 87;
  constexpr float kLog2E = 1.44269504F;
  // ln 2 in two parts, of which the first has few enough bits to multiply exactly.
  constexpr float kLn2High = 0.693145751953125F;
  constexpr float kLn2Low = 1.42860682e-6F;
  constexpr float kTaylor[]{1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040};
  const auto power = as<F32>(as<U32>(x) | kFloatSign);
  const F32 shifted = multiply_add(power, splat<F32>(kLog2E), splat<F32>(kDropsFraction));
  const F32 whole = shifted - kDropsFraction;
  const F32 rest =
      multiply_add(whole, splat<F32>(-kLn2Low), multiply_add(whole, splat<F32>(-kLn2High), power));
  const U32 scaled = as<U32>(polynomial(rest, kTaylor)) + (as<U32>(shifted) << kFloatMantissaBits);
  return power >= -kLargest ? as<F32>(scaled) : 0;
}

CUBEMM_INLINE F32 sigmoid(F32 x) {
  const F32 tail = decay(x);
  return (x < 0 ? tail : 1) / (1 + tail);
}

/// The normal distribution function.
CUBEMM_INLINE F32 phi(F32 x) {
  // A least-squares fit of erfc(z) e^(z^2) / 2t, where t = 1 / (1 + 0.4 z), for z up to 10.
  constexpr float kFit[]{0.112849796F,  0.112553944F, 0.106750926F,  0.0684499812F, 0.124668281F,
                         -0.119228086F, 0.243915633F, -0.225376286F, 0.0880640959F, -0.0126482563F};
  constexpr float kSlope = 0.4F * 0.707106781F;
  const F32 t = 1 / multiply_add(as<F32>(magnitude_bits(x)), splat<F32>(kSlope), splat<F32>(1.0F));
  const F32 tail = decay(0.5F * x * x) * t * polynomial(t, kFit);
  return x < 0 ? tail : 1 - tail;
}

CUBEMM_INLINE F32 activate(Activation activation, F32 x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  return x * (activation == Activation::kSilu ? sigmoid(x) : phi(x));
}

/// NaN passes through the limit.
CUBEMM_INLINE F32 apply_gate(const Gate& how, F32 gate, F32 up) {
  const auto limit = splat<F32>(how.limit);
  gate = min(limit, gate);
  up = max(-limit, min(limit, up));
  if (how.gating == Gating::kGeGlu) {
    constexpr float kSlope[]{kTanhGeluLinear, kTanhGeluCubic};
    return gate * sigmoid(gate * polynomial(gate * gate, kSlope)) * up;
  }
  const bool is_gpt_oss = how.gating == Gating::kGptOss;
  return gate * sigmoid(is_gpt_oss ? kGptOssSlope * gate : gate) * (is_gpt_oss ? up + 1 : up);
}

}  // namespace
}  // namespace cubemm::cpu
