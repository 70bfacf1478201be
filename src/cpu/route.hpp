// From the operand types to a kernel family.
#pragma once

#include <optional>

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
  /// Nothing has scales, so nothing needs the careful path.
  bool is_dense() const {
    return !is_mx(pairing.weights) && !has_scaled_source() && !pairing.rounding;
  }
  bool has_integer_totals() const { return pairing.weights == DType::kInt8; }
};

/// The fastest family that is exact for these types. Throws TypeError if none takes them.
/// Where `x` and `activations` are both int8, x has been rounded already and has float32 scales.
Route choose_route(const InstructionSet& isa, DType x, DType w, std::optional<DType> activations);

}  // namespace cubemm::cpu
