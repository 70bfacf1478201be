// From the operand types to a kernel family.
#pragma once

#include <optional>

#include "cpu/exponents.hpp"
#include "cpu/instruction_sets.hpp"

namespace cubemm::cpu {

struct Route {
  const RowKernels* rows;
  const Family* family;
  Pairing pairing;

  /// Block lengths are powers of two.
  int64_t blocks(int64_t k) const {
    return (k + family->block_length - 1) >> __builtin_ctz(family->block_length);
  }
  int64_t row_bytes(int64_t k) const { return blocks(k) * family->block_bytes; }
  /// The dot instructions that cover `k`.
  int64_t steps(int64_t k) const { return k >> __builtin_ctz(family->step_length); }

  bool has_scaled_source() const { return !is_float(pairing.source) && !has_integer_totals(); }
  /// Nothing has scales, so nothing is lifted or recomputed.
  bool is_dense() const {
    return !is_mx(pairing.weights) && !has_scaled_source() && !pairing.rounding;
  }
  bool has_integer_totals() const { return pairing.weights == DType::kInt8; }
  /// Whether the kernels take K in blocks of 32, as they do for all MX weights.
  bool is_by_block() const { return is_mx(pairing.weights) || family->scales_blocks; }

  /// The kernels' sums are too large by 2 to this power. See exponents.hpp.
  int lift() const {
    if (is_dense()) return 0;
    return family->activation_lift[static_cast<size_t>(pairing.values)] +
           family->weight_lift[static_cast<size_t>(pairing.weights)];
  }
  /// Dense weights have no peak, which the check on a lowered row's sums would need.
  bool lowers(int row_peak) const { return is_huge(row_peak) && is_mx(pairing.weights); }
  /// Whether the kernels meet subnormals that must count. CPUs widen those of float16 in any mode,
  /// but QEMU does not.
  bool has_subnormal_operands() const {
    return pairing.weights == DType::kFloat32 || pairing.weights == DType::kFloat16 ||
           (is_dense() && pairing.source == DType::kFloat32);
  }
};

/// The fastest family that is exact for these types. Throws TypeError if none takes them.
/// Where `x` and `activations` are both int8, x has been rounded already and has float32 scales.
Route choose_route(const InstructionSet& isa, DType x, DType w, std::optional<DType> activations);

}  // namespace cubemm::cpu
