// The slow path for numbers that the kernels' shortcuts get wrong.
//
// The kernels fold scales into bf16 or fp32 values, and the bf16 instructions flush subnormals.
// Both are exact while every operand and product stays well inside the normal range. Whether that
// holds depends on one row of each operand alone, so an output's bits never depend on the tile.
#pragma once

#include "cpu/route.hpp"

namespace cubemm::cpu {

constexpr bool needs_care(ExponentRange a, ExponentRange b) {
  constexpr int kLowest = -126;
  constexpr int kHighestOperand = 120;
  constexpr int kHighestProduct = 100;  // leaves room to add up the longest K
  // A deferred scale divides the sum so far, which comes from blocks with other scales.
  const int spread = b.high - b.low + kUnitShift;
  return a.low < kLowest || b.low - kUnitShift < kLowest || a.low + b.low < kLowest ||
         a.high > kHighestOperand || b.high > kHighestOperand ||
         a.high + b.high > kHighestProduct || spread > kHighestOperand ||
         a.high + spread > kHighestProduct || a.low - spread + 2 * kUnitShift < kLowest;
}

/// Dense weights take no shortcut, so only the activations' range counts.
inline constexpr ExponentRange kDenseWeights{0, 0};

/// Recomputes in float64 the totals that need care. `bound` covers all of the weights.
void redo_carefully(const Route& route, const Operand& a, const Operand& weights,
                    ExponentRange bound, const Totals& totals);

}  // namespace cubemm::cpu
