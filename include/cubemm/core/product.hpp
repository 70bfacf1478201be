#pragma once

#include <optional>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// Weights [n, k], and their bias [1, n] or an empty view.
struct Projection {
  Operand weights;
  ConstView bias;
};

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
  /// Where a gate's up rows are apart from the gate rows in `b`. Both have one format, and both
  /// are packed or neither is.
  std::optional<Projection> up{};

  int64_t m() const { return c.rows; }
  int64_t n() const { return c.cols; }
  int64_t k() const { return a.k(); }

  Product slice(int64_t row, int64_t col, int64_t rows, int64_t cols) const {
    const int64_t first = col * gate.rows_per_output();
    const int64_t count = cols * gate.rows_per_output();
    const auto part_of = [&](const ConstView& all) {
      return all.empty() ? all : all.slice(0, first, 1, count);
    };
    return {a.slice_rows(row, rows),
            b.slice_rows(first, count),
            part_of(bias),
            c.slice(scatter ? 0 : row, col, rows, cols),
            epilogue,
            gate,
            scatter.from(row),
            up ? std::optional(Projection{up->weights.slice_rows(first, count), part_of(up->bias)})
               : std::nullopt};
  }
};

}  // namespace cubemm
