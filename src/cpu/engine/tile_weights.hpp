// A tile's weights as blocks of columns, and the memory under each block.
#pragma once

#include "cpu/plan/plan.hpp"
#include "cubemm/core/product.hpp"

namespace cubemm::cpu {

/// Columns are numbered by their place in a row of sums:
///
///   | skipped | b's rows | padding | skipped | up's rows | padding |
///   0                              plan.sums_per_matrix
///
/// Packed weights that start inside a panel are computed from the panel's first column, and the
/// epilogue skips those before their own.
class TileWeights {
 public:
  /// `b`, `up`, or the two as one.
  struct Matrix {
    const Operand* weights;
    int64_t skipped;
    Span columns;  // with the skipped ones
  };

  TileWeights() = default;
  TileWeights(const ProductPlan& plan, const Product& tile);

  const Matrix& matrix_at(int64_t column) const {
    return column < gate_.columns.end() ? gate_ : up_;
  }
  int64_t first_of_b() const { return gate_.skipped; }
  int64_t first_of_up() const { return first_of_up_; }
  int64_t end() const { return up_.columns.end(); }

  /// The block of up to nc columns from `first` on, which is empty after the last.
  Span block_from(int64_t first) const;

  /// The part of unpacked weights that a block covers.
  ConstView elements_of(Span columns, Window window) const {
    const Matrix& matrix = matrix_at(columns.first);
    return matrix.weights->elements.slice(columns.first - matrix.columns.first, window.first,
                                          columns.length, window.length);
  }

  /// The memory that holds a block, to prefetch.
  PrefetchRange memory_of(Span columns, Window window) const;

 private:
  Matrix gate_{};
  Matrix up_{};  // the same as `gate_`, if there is only one matrix
  int64_t first_of_up_ = 0;
  int64_t nc_ = 0;
  bool splits_last_panel_ = false;
};

}  // namespace cubemm::cpu
