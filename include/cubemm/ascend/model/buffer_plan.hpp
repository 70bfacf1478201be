// Where a block's stages lie in a core's buffers.
#pragma once

#include <array>
#include <optional>

#include "cubemm/ascend/model/local_matrix.hpp"
#include "cubemm/ascend/tensor/tensor_product.hpp"
#include "cubemm/tile/tiling.hpp"

namespace cubemm::cube {

/// The K that one Mmad consumes at least.
constexpr int64_t k_unit(DType type) { return is_mx(type) ? 2 * kScaleBlock : fractal_width(type); }

struct Slots {
  int64_t first = 0;
  int64_t stride = 0;

  int64_t operator[](int slot) const { return first + slot * stride; }
};

/// L1 holds a fully loaded dense operand, if there is one, and then A|B|scales|bias for each stage.
struct BufferPlan {
  BufferPlan() = default;
  /// Throws if the chip lacks the types, or a size is off its fractals.
  BufferPlan(const Chip& chip, const OperandTypes& types, const BlockTiling& tiling);

  int64_t need(Memory memory) const { return needs[static_cast<size_t>(memory)]; }
  /// The first buffer that is too small, if any is.
  std::optional<Memory> overflow(const Chip& chip) const;
  /// Throws ValueError, with the buffer, the need and the capacity, if one is too small.
  void check_fits(const Chip& chip) const;

  Slots l1_a, l1_b, l1_scale_a, l1_scale_b, l1_bias;
  Slots l0a, l0b, l0c, scale_a, scale_b;
  /// Its stride is 0 where two biases do not fit.
  Slots bias;
  /// As many L0 tiles as one L0C slot holds.
  Region pass;
  std::array<int64_t, kMemories.size()> needs{};
};

/// Throws unless the chip multiplies these types.
void check_types(const Chip& chip, DType a, DType b);

/// [rows, k] in L1 with K padded, in fractals that follow the source's contiguous axis.
LocalMatrix staged_matrix(int64_t address, DType type, bool is_k_major, int64_t rows, int64_t k);

/// How the engine multiplies an L0 tile of these types.
MmadParams mmad_params(const Chip& chip, const OperandTypes& types, int64_t m, int64_t n,
                       int64_t k);

}  // namespace cubemm::cube
