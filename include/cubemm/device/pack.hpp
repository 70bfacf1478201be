#pragma once

#include "cubemm/core/buffer.hpp"
#include "cubemm/device/operand_argument.hpp"

namespace cubemm {

/// A copy of dense or MX weights in the order that the kernels read them. The layout is the same on
/// every instruction set, and is not a file format.
class PackedWeights {
 public:
  explicit PackedWeights(const OperandArgument& weights);

  operator Operand() const& { return operand_; }
  /// A view of a temporary would dangle. Give the weights a name first.
  operator Operand() const&& = delete;

  int64_t nbytes() const { return memory_.size(); }

 private:
  Buffer memory_;
  Operand operand_;
};

inline PackedWeights pack(const OperandArgument& weights) { return PackedWeights(weights); }

/// Copies packed weights into contiguous rows of the same type. Dense types take no `scales`.
void unpack(const OperandArgument& packed, const View& elements, const View& scales = {});

}  // namespace cubemm
