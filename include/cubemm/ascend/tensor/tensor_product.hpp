// A Product whose matrices may have any layout.
#pragma once

#include "cubemm/ascend/tensor/matrix.hpp"
#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// One side of a product, with K along its rows.
struct TensorOperand {
  Matrix elements;
  Matrix scales{};  // [rows, at least ceil(K / 32)] for MX elements
  /// If set, the packed weights of which `elements` only picks the rows.
  const Operand* packed = nullptr;

  TensorOperand slice_rows(int64_t first, int64_t count) const {
    return {elements.slice(first, 0, count, elements.cols()),
            scales.slice(first, 0, count, scales.cols()), packed};
  }

  bool operator==(const TensorOperand&) const = default;
};

/// c = activation(a b^T + bias), or activation(c + a b^T + bias) if it `accumulates`.
struct TensorProduct {
  TensorOperand a;  // [m, k]
  TensorOperand b;  // [n, k]
  Matrix bias;      // [1, n], or empty
  Matrix c;         // [m, n]
  Activation activation = Activation::kNone;
  bool accumulates = false;

  int64_t m() const { return c.rows(); }
  int64_t n() const { return c.cols(); }
  int64_t k() const { return a.elements.cols(); }

  TensorProduct slice(int64_t row, int64_t col, int64_t rows, int64_t cols) const {
    return {a.slice_rows(row, rows),
            b.slice_rows(col, cols),
            bias.empty() ? bias : bias.slice(0, col, 1, cols),
            c.slice(row, col, rows, cols),
            activation,
            accumulates};
  }

  /// Leaves the scales as they are.
  TensorProduct slice_k(int64_t first, int64_t length) const {
    TensorProduct part = *this;
    part.a.elements = a.elements.slice(0, first, m(), length);
    part.b.elements = b.elements.slice(0, first, n(), length);
    return part;
  }
};

/// What a block must know before it sees a tile.
struct OperandTypes {
  DType a = DType::kFloat16;
  DType b = DType::kFloat16;
  DType bias = DType::kFloat32;
  bool trans_a = false;  // A is stored as [K, M]
  bool trans_b = false;  // B is stored as [N, K]
};

}  // namespace cubemm
