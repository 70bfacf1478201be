// Typed addresses in a core's own buffers.
#pragma once

#include <optional>

#include "cubemm/ascend/components/cube_launch.hpp"

namespace cubemm::cube {

/// It has no shape: the instruction that takes it says how the elements lie.
template <class T>
class LocalTensor {
 public:
  /// Has no memory until one that has is assigned to it.
  LocalTensor() = default;
  /// `address` counts bytes.
  LocalTensor(Memory memory, int64_t address) : memory_(memory), address_(address) {}

  /// Throws unless the tensor lies in `memory`.
  int64_t address_in(Memory memory) const {
    if (memory_ == memory) return address_;
    fail("the LocalTensor is in ", memory_ ? name_of(*memory_) : "no buffer", "; expected ",
         name_of(memory));
  }

  /// The tensor that starts `offset` elements further on.
  LocalTensor operator[](int64_t offset) const {
    LocalTensor moved = *this;
    moved.address_ += offset * bit_width(kElementType<T>) / 8;
    return moved;
  }

  /// A debugger's access, outside the pipes. For 4-bit types `index` counts pairs.
  T GetValue(int64_t index) const {
    T value;
    current_core().peek(memory(), address_of(index), std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  void SetValue(int64_t index, T value) const {
    current_core().poke(memory(), address_of(index), std::as_bytes(std::span(&value, 1)));
  }

 private:
  Memory memory() const {
    if (!memory_) fail("the LocalTensor is in no buffer; expected one made with an address");
    return *memory_;
  }
  int64_t address_of(int64_t index) const { return address_ + index * int64_t{sizeof(T)}; }

  std::optional<Memory> memory_;
  int64_t address_ = 0;
};

}  // namespace cubemm::cube
