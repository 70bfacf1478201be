#pragma once

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// c = epilogue(a b^T + bias), for a whole group or for one tile of it.
struct Product {
  Operand a;       // [m, k]
  Operand b;       // [n, k]
  ConstView bias;  // [1, n], or empty
  View c;          // [m, n]
  Epilogue epilogue{};
  // On the CPU engine only:
  Gate gate{};
  Scatter scatter{};

  int64_t m() const { return c.rows; }
  int64_t n() const { return c.cols; }
  int64_t k() const { return a.k(); }

  Product slice(int64_t row, int64_t col, int64_t rows, int64_t cols) const {
    const int64_t first = col * gate.rows_per_output();
    const int64_t count = cols * gate.rows_per_output();
    return {a.slice_rows(row, rows),
            b.slice_rows(first, count),
            bias.empty() ? bias : bias.slice(0, first, 1, count),
            c.slice(scatter ? 0 : row, col, rows, cols),
            epilogue,
            gate,
            scatter ? Scatter{scatter.rows + row, scatter.weights + row} : scatter};
  }
};

}  // namespace cubemm
