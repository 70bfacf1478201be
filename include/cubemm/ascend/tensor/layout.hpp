// Where each element of a matrix lies: strided, in fractals, in slices or in scale pairs.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cubemm/core/formats.hpp"

namespace cubemm {

inline constexpr int64_t kFractalRows = 16;

/// C0: the elements in 32 bytes. Scales come in pairs instead, and 16 pairs fill 32 bytes.
constexpr int64_t fractal_width(DType type) {
  return type == DType::kE8M0 ? 2 : 256 / bit_width(type);
}

/// Indices `first` to `first + count` of an axis `total` long. Strides count elements.
struct Axis {
  int64_t count = 0;
  int64_t stride = 0;
  // If `run` is not 0, the axis starts afresh every `run` indices, `run_stride` further on.
  int64_t run = 0;
  int64_t run_stride = 0;
  int64_t first = 0;
  int64_t total = count;

  int64_t offset(int64_t index) const {
    const int64_t at = first + index;
    return run == 0 ? at * stride : at / run * run_stride + at % run * stride;
  }

  /// How many indices from `index` on are `stride` apart.
  int64_t even_from(int64_t index) const {
    return run == 0 ? count - index : std::min(count - index, run - (first + index) % run);
  }

  Axis slice(int64_t start, int64_t length) const {
    return {length, stride, run, run_stride, first + start, total};
  }

  bool operator==(const Axis&) const = default;
};

struct Layout {
  Axis rows;
  Axis cols;
  int64_t base = 0;

  static Layout row_major(int64_t rows, int64_t cols, int64_t row_stride) {
    return {{rows, row_stride}, {cols, 1}};
  }

  /// zN, or "NZ": columns of fractals. Its transpose is nZ, or "ZN".
  static Layout zn(int64_t rows, int64_t cols, int64_t width) {
    return {{rows, width}, {cols, 1, width, round_up(rows, kFractalRows) * width}};
  }

  /// zZ: rows of fractals.
  static Layout zz(int64_t rows, int64_t cols, int64_t width) {
    return {{rows, width, kFractalRows, kFractalRows * round_up(cols, width)},
            {cols, 1, width, kFractalRows * width}};
  }

  bool empty() const { return rows.count == 0 || cols.count == 0; }
  int64_t offset(int64_t row, int64_t col) const {
    return base + rows.offset(row) + cols.offset(col);
  }
  /// One past the last element. Offsets rise along both axes.
  int64_t end() const { return empty() ? 0 : offset(rows.count - 1, cols.count - 1) + 1; }

  Layout transposed() const { return {cols, rows, base}; }
  Layout slice(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    return {rows.slice(row, row_count), cols.slice(col, col_count), base};
  }

  /// Whether neighbours in memory are neighbours down a column, and not along a row.
  bool is_column_major() const { return rows.stride == 1 && cols.stride != 1; }

  /// Calls `visit(offset, count)` for stretches of adjacent elements that cover the matrix once.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    const Layout along = is_column_major() ? transposed() : *this;
    for (int64_t col = 0, width = 0; col < along.cols.count; col += width) {
      width = along.cols.stride == 1 ? along.cols.even_from(col) : 1;
      for (int64_t row = 0, height = 0; row < along.rows.count; row += height) {
        height = along.rows.stride == width ? along.rows.even_from(row) : 1;
        visit(along.offset(row, col), width * height);
      }
    }
  }

  bool operator==(const Layout&) const = default;
};

}  // namespace cubemm
