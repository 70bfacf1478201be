// The float64 path, for outputs whose operands are too large for the kernels. See exponents.hpp.
#pragma once

#include <span>

#include "cpu/plan/kernel_choice.hpp"

namespace cubemm::cpu {

/// The sums that the kernels gave for a * weights^T, and what is known of the operands' size.
struct KernelSums {
  const Operand& a;
  const Operand& weights;
  std::span<const int16_t> row_bounds;
  /// For each row of weights with scales, the code in its panels' headers.
  const uint8_t* column_scales;
  /// float32 or bfloat16, with contiguous rows.
  View sums;
};

/// Writes NaN where an operand has a NaN scale, raises the sums of lowered rows, and recomputes
/// each sum that the kernels may have got wrong. That depends on the sum's own row and column
/// alone, so its bits never depend on the tile.
void repair(const KernelChoice& choice, const KernelSums& job);

}  // namespace cubemm::cpu
