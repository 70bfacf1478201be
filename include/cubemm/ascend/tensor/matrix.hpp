// Matrices in any layout, over run-time element types.
#pragma once

#include <cstdint>

#include "cubemm/ascend/tensor/elements.hpp"
#include "cubemm/ascend/tensor/layout.hpp"

namespace cubemm {

struct Matrix {
  uint8_t* data = nullptr;
  DType type = DType::kFloat32;
  Layout layout;

  int64_t rows() const { return layout.rows.count; }
  int64_t cols() const { return layout.cols.count; }
  bool empty() const { return layout.empty(); }

  Matrix transposed() const { return {data, type, layout.transposed()}; }
  Matrix slice(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    return {data, type, layout.slice(row, col, row_count, col_count)};
  }
  /// The same layout `elements` further on, such as the next matrix of a batch.
  Matrix shifted(int64_t elements) const {
    return {data, type, {layout.rows, layout.cols, layout.base + elements}};
  }

  /// The byte that holds the element at `offset`.
  int64_t byte_of(int64_t offset) const { return offset * bit_width(type) / 8; }

  /// Calls `visit(first, end)` for ranges of bytes that cover the matrix.
  template <class Visit>
  void for_each_range(const Visit& visit) const {
    layout.for_each_run([&](int64_t offset, int64_t count) {
      visit(byte_of(offset), storage_bytes(type, offset + count));
    });
  }

  bool operator==(const Matrix&) const = default;
};

/// Copies between layouts of one shape and type.
void copy_matrix(const Matrix& to, const Matrix& from);

/// The same between float types, rounding to nearest even.
void convert_matrix(const Matrix& to, const Matrix& from);

}  // namespace cubemm
