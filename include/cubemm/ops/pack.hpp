#pragma once

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// A copy of dense or MX weights in the order that the kernels read them. The layout is the same on
/// every instruction set, and is not a file format.
class PackedWeights {
 public:
  explicit PackedWeights(const Operand& weights);

  operator Operand() const& { return operand_; }
  /// The operand of a temporary shares its memory.
  operator Operand() const&& {
    Operand shared = operand_;
    shared.owner = memory_;
    return shared;
  }
  int64_t nbytes() const { return memory_ ? memory_->size() : 0; }

 private:
  std::shared_ptr<const Buffer> memory_;
  Operand operand_;
};

inline PackedWeights pack(const Operand& weights) { return PackedWeights(weights); }

/// Copies packed weights into contiguous rows of the same type. Dense types take no `scales`.
void unpack(const Operand& packed, const View& elements, const View& scales = {});

}  // namespace cubemm
