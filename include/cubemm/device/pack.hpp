#pragma once

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// A copy of dense or MX weights in the order that the kernels read them. The layout is the same on
/// every instruction set, and is not a file format.
class PackedWeights {
 public:
  explicit PackedWeights(const Operand& weights);

  operator Operand() const { return operand_; }
  int64_t nbytes() const { return memory_.size(); }

 private:
  Buffer memory_;
  Operand operand_;
};

inline PackedWeights pack(const Operand& weights) { return PackedWeights(weights); }

/// Copies packed weights into contiguous rows of the same type. Dense types take no `scales`. A
/// block of zeros may come back with another scale.
void unpack(const Operand& packed, const View& elements, const View& scales = {});

}  // namespace cubemm
