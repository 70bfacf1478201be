// From the operand types to a kernel.
#pragma once

#include <optional>

#include "cpu/exponents.hpp"
#include "cpu/instruction_sets.hpp"

namespace cubemm::cpu {

struct KernelChoice {
  const RowRoutines* routines;
  const Kernel* kernel;
  OperandFormats formats;

  const WeightRoutines& weights() const { return kernel->weights[formats.weights]; }

  /// Block lengths are powers of two.
  int64_t blocks(int64_t k) const {
    return (k + kernel->block_length - 1) >> __builtin_ctz(kernel->block_length);
  }
  int64_t row_bytes(int64_t k) const { return blocks(k) * kernel->block_bytes; }
  /// The steps of Activations that cover `k`: blocks, or else dot instructions.
  int64_t steps(int64_t k) const {
    return is_by_block() ? k / kScaleBlock : k >> __builtin_ctz(kernel->step_length);
  }

  bool has_scaled_source() const { return !is_float(formats.source) && !has_integer_totals(); }
  /// Nothing has scales, so nothing is lifted or recomputed.
  bool is_dense() const {
    return !has_scales(formats.weights) && !has_scaled_source() && !formats.rounding;
  }
  bool has_integer_totals() const { return formats.weights == DType::kInt8; }
  /// Whether the kernels take K in blocks of 32, as they do for all weights with scales.
  bool is_by_block() const { return has_scales(formats.weights) || kernel->scales_blocks; }

  /// The kernels' sums are too large by 2 to this power. See exponents.hpp.
  int lift() const {
    if (is_dense()) return 0;
    return kernel->activations[formats.values].lift + weights().lift;
  }
  float unlifting_factor() const { return 1 / static_cast<float>(uint64_t{1} << lift()); }
  /// Dense weights have no bound, which the check on a lowered row's sums would need.
  bool lowers(int row_bound) const { return is_huge(row_bound) && has_scales(formats.weights); }
  /// Whether the kernels meet subnormals that must count. CPUs widen those of float16 in any mode,
  /// but QEMU does not.
  bool has_subnormal_operands() const {
    return formats.weights == DType::kFloat32 || formats.weights == DType::kFloat16 ||
           format_of(formats.weights).scale == DType::kFloat16 ||
           (is_dense() && formats.source == DType::kFloat32);
  }

  bool operator==(const KernelChoice&) const = default;
};

/// The fastest kernel that is exact for these types. Throws TypeError if none takes them.
/// Where `x` and `activations` are both int8, x has been rounded already and has float32 scales.
KernelChoice choose_kernel(const InstructionSet& isa, DType x, DType w,
                           std::optional<DType> activations);

}  // namespace cubemm::cpu
