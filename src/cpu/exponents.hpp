// How the kernels stay right at both ends of float32's range, and which outputs they may miss.
//
// Tiny values. Kernels may flush subnormals, and an operand that flushed would lose its product
// with a large partner. So each operand is *lifted*: multiplied by a fixed power of two that makes
// the smallest value of its type normal. That is exact, and costs nothing where it joins the
// block's scale. Sums are then 2^L times too large, L being both lifts together, and their last
// store divides that out. Only products and sums can still flush:
//   - each of the K additions loses less than 2^-126, which is 2^(-126 - L) of the result;
//   - a block that is summed alone and scaled afterwards loses nothing before that, because the
//     lifts make each of its products a multiple of 2^-126;
//   - the integer kernels flush the product of two scales instead. That loses less than 2^-126 for
//     each unit of a block's sum, so 2^(14 - 126 - L) for each k, and their L is at least 23. A
//     decoder that scales its units up adds as much to L;
//   - the last store loses less than 2^-126, and only where L > 0.
// In all that is at most K 2^-126, the contract's absolute term; with K = 1, a sum that has flushed
// leaves the last store nothing to lose. So no tiny value needs another path.
//
// Huge values. Float arithmetic that overflows leaves infinity or NaN in the sum, where it can be
// seen. Integer arithmetic on exponent fields wraps and leaves no trace, so it has to be ruled out
// from the operands. Either way, the output is recomputed in float64. To keep that rare, a row of
// huge activations is *lowered* first, and its sums are raised again afterwards.
#pragma once

#include <bit>

#include "cubemm/core/formats.hpp"
#include "cubemm/core/limits.hpp"

namespace cubemm::cpu {

/// The lift that makes every value of the type a normal float32. bfloat16 has none, because the
/// contract lets its subnormals count as zero. That of int8 is for its float32 scales.
constexpr int normalising_lift(DType type) {
  // The smallest e8m0 scale is half of the smallest normal float32, and float16's are far larger.
  const int for_scale = format_of(type).scale == DType::kE8M0 ? 1 : 0;
  if (has_scales(type)) return for_scale - element_of(type).unit_exponent();
  return type == DType::kFloat32 || type == DType::kInt8 ? 23 : 0;
}

/// bfloat16 values are multiples of 2^-133, so integers that meet them in a block's sum are lifted.
inline constexpr int kUnitLift = 7;

// The *bound* of some values is an exponent p such that each finite one is below 2^p. Bounds are
// never negative, so the sum of two is a bound on each operand and on their product.

/// Marks a row or column that has a NaN scale.
inline constexpr int kNanBound = 1024;

/// The bound of scaled values whose scales are all below twice this e8m0 code's.
constexpr int bound_of_scale(DType format, int code) {
  // Two's complement reaches one binade above its max_exponent.
  const int bound = code - kScaleBias + element_of(format).max_exponent + 2;
  return code == kNanScale ? kNanBound : bound < 0 ? 0 : bound;
}

/// Whether adding exponents, to scale values with these bounds and lifts, may pass the largest one.
constexpr bool may_wrap(int bounds, int lift) { return bounds + lift > 127; }

/// Whether a sum of such values may overflow. Each term is below 2^(bounds + lift).
constexpr bool may_overflow(int bounds, int lift) {
  return may_wrap(bounds + std::countr_zero(uint64_t{kMaxK}), lift);
}

/// Rows with a higher bound than this are multiplied by 2^-kLowering, where weights have scales.
inline constexpr int kHighestUnloweredBound = 56;
inline constexpr int kLowering = 48;

constexpr bool is_huge(int bound) { return bound > kHighestUnloweredBound && bound != kNanBound; }

/// A lowered row's sums are right if they reach 2 to this power, and are recomputed if not.
/// Lowering errs only on elements that it takes below scale code 0, each by less than 2^-111, the
/// most that such a block can hold. With the kernels' own flushes, a sum then loses less than
/// K 2^(column_bound - 110). The contract has room for 2^-24 of the sum, since the kernels use only
/// half of its relative term.
constexpr int least_lowered_sum(int64_t k, int column_bound) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(k))) + column_bound - 110 + 24;
}

}  // namespace cubemm::cpu
