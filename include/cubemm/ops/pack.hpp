// Packing copies weights into the order in which the kernels read them. The layout is the same on
// every instruction set, but may change between releases, so it is not a file format.
#pragma once

#include <span>

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

/// Packed weights in memory of their own.
class PackedWeights {
 public:
  explicit PackedWeights(const Operand& weights, const Context& context = {});

  operator Operand() const& { return operand_; }
  /// The operand of a temporary shares its memory.
  operator Operand() const&& { return operand_.owned_by(memory_); }
  int64_t nbytes() const { return memory_ ? memory_->size() : 0; }

 private:
  std::shared_ptr<const Buffer> memory_;
  Operand operand_;
};

inline PackedWeights pack(const Operand& weights, const Context& context = {}) {
  return PackedWeights(weights, context);
}

/// The memory that [groups, rows, k] weights take once packed.
int64_t packed_bytes(DType type, int64_t groups, int64_t rows, int64_t k);

/// Packs into the caller's memory, which must outlive the result. Any address works, and a multiple
/// of 64 is fastest.
Operand pack(const Operand& weights, std::span<uint8_t> memory, const Context& context = {});

/// The weights that `pack` put in this memory, or in memory that this is a copy of.
Operand packed_view(std::span<const uint8_t> memory, DType type, int64_t groups, int64_t rows,
                    int64_t k);

/// Copies packed weights into contiguous rows of the same type. Only MX types take `scales`.
void unpack(const Operand& packed, const View& elements, const View& scales = {},
            const Context& context = {});

}  // namespace cubemm
