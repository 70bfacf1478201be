// Matrices in a core's own buffers, and the layouts in which Mmad expects them.
#pragma once

#include "cubemm/ascend/model/chip.hpp"
#include "cubemm/ascend/tensor/matrix.hpp"

namespace cubemm::cube {

struct LocalMatrix {
  Memory memory = Memory::kL1;
  int64_t address = 0;  // in bytes
  DType type = DType::kFloat32;
  Layout layout;

  int64_t rows() const { return layout.rows.count; }
  int64_t cols() const { return layout.cols.count; }

  LocalMatrix transposed() const { return {memory, address, type, layout.transposed()}; }
  /// A slice may reach into the padding of its fractals.
  LocalMatrix slice(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    return {memory, address, type, layout.slice(row, col, row_count, col_count)};
  }
};

/// zN in L1, which is what a copy of ND rows makes. Transpose it for nZ.
inline LocalMatrix l1_matrix(int64_t address, DType type, int64_t rows, int64_t cols) {
  return {Memory::kL1, address, type, Layout::zn(rows, cols, fractal_width(type))};
}

/// One plain row, such as a bias.
inline LocalMatrix local_vector(Memory memory, int64_t address, DType type, int64_t length) {
  return {memory, address, type, Layout::row_major(1, length, length)};
}

/// [rows of A or columns of B, scales along K], in L1 or a scale buffer.
inline LocalMatrix scale_matrix(Memory memory, int64_t address, int64_t rows, int64_t scales) {
  return {memory, address, DType::kE8M0, Layout::zz(rows, scales, fractal_width(DType::kE8M0))};
}

/// Sizes are logical ones: the hardware pads them to fractals.
struct MmadParams {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  /// Overwrites the accumulator. A bias does so too.
  bool initC = true;
  /// Lets a copy out with its own unit flag follow without an event: after 1 or 3, but not 2.
  uint8_t unitFlag = 0;
  /// Float32 K is padded to 16 in L0A, and not to 8.
  bool kDirectionAlign = false;
  /// With m = 1, A is a plain vector unless this is set. Atlas A2 ignores it.
  bool disableGemv = false;
  bool hf32 = false;

  /// So short that the next Mmad into the same accumulator needs a barrier first.
  bool is_small() const { return (m / kFractalRows) * (n / kFractalRows) < 10; }
};

/// [m, k] in L0A: zZ on Atlas A2, zN on the 950, and a plain vector for GEMV.
inline LocalMatrix left_matrix(const Chip& chip, int64_t address, DType type,
                               const MmadParams& params) {
  if (params.m == 1 && (chip.arch == kAtlasA2 || !params.disableGemv)) {
    return local_vector(Memory::kL0A, address, type, params.k);
  }
  const int64_t k = params.kDirectionAlign ? round_up(params.k, kFractalRows) : params.k;
  const auto make_layout = chip.arch == kAtlasA2 ? Layout::zz : Layout::zn;
  return {Memory::kL0A, address, type,
          make_layout(params.m, k, fractal_width(type)).slice(0, 0, params.m, params.k)};
}

/// [k, n] in L0B: nZ.
inline LocalMatrix right_matrix(int64_t address, DType type, int64_t k, int64_t n) {
  return {Memory::kL0B, address, type, Layout::zn(n, k, fractal_width(type)).transposed()};
}

/// [m, n] in L0C: zN, in fractals of 16 x 16.
inline LocalMatrix accumulator_matrix(int64_t address, DType type, int64_t m, int64_t n) {
  return {Memory::kL0C, address, type, Layout::zn(m, n, kFractalRows)};
}

}  // namespace cubemm::cube
