// The slow path for numbers that the kernels' shortcuts get wrong.
//
// The kernels fold scales into bf16 or fp32 values, and the bf16 instructions flush subnormals.
// Both are exact while every operand and product stays well inside the normal range. Whether that
// holds depends on one row and one panel alone, so a row's bits never depend on other rows.
#pragma once

#include <span>

#include "cpu/dispatch.hpp"
#include "cubemm/tile/engine.hpp"

namespace cubemm::cpu {

constexpr bool needs_care(ExponentRange a, ExponentRange b) {
  constexpr int kLowest = -126;
  constexpr int kHighestOperand = 120;
  constexpr int kHighestProduct = 100;  // leaves room to add up the longest K
  return a.low < kLowest || b.low < kLowest || a.low + b.low < kLowest ||
         a.high > kHighestOperand || b.high > kHighestOperand || a.high + b.high > kHighestProduct;
}

/// Recomputes, in float64, the totals of the rows that need care.
void redo_carefully(const Route& route, const Product& tile, std::span<const ExponentRange> rows,
                    ExponentRange weights, float* totals);

}  // namespace cubemm::cpu
