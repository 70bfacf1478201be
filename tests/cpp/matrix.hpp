// Operands of any type, and their products in float64.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "cubemm/core/view.hpp"

namespace cubemm::test {

inline constexpr std::array kFormats{DType::kE2M1, DType::kE1M2, DType::kE4M3, DType::kE5M2,
                                     DType::kMxInt8};
inline constexpr std::array kFloats{DType::kFloat32, DType::kFloat16, DType::kBFloat16};

/// Every row of the format table that float activations can meet, so a new one is tested at once.
std::vector<DType> weight_types();

/// `k`, or the next K that weights of this type can have.
inline int64_t depth_for(DType type, int64_t k) {
  return is_gguf(type) ? round_up(k, kScaleBlock) : k;
}

/// Owns exactly the bytes that it shows, so that a sanitizer sees any access past them.
class Matrix {
 public:
  /// Filled with bytes of 0xFF: NaN as a float and as a scale.
  Matrix(DType type, int64_t rows, int64_t cols);

  /// Finite numbers of a few binades, with a different scale in each block. Equal arguments give
  /// equal matrices.
  static Matrix random(DType type, int64_t rows, int64_t cols, unsigned seed = 0);

  /// The first `rows` rows of an identity.
  static Matrix identity(DType type, int64_t rows, int64_t cols);

  void set_bits(int64_t row, int64_t col, uint32_t bits) const;
  void set_scale_bits(int64_t row, int64_t block, uint32_t bits) const;

  const View& view() const { return view_; }
  const View& scales() const { return scales_; }
  operator Operand() const { return {view_, scales_}; }
  bool operator==(const Matrix& other) const { return bytes_ == other.bytes_; }

  Matrix(Matrix&&) = default;

 private:
  std::array<std::vector<uint8_t>, 2> bytes_;
  View view_;
  View scales_;
};

/// Every value of an unpacked matrix, row by row.
std::vector<double> values_of(const Operand& matrix);

/// Exact results, and how far the contract lets each computed one stray before it is stored.
struct Expected {
  Expected() = default;
  /// x w^T + bias.
  Expected(const Operand& x, const Operand& w, const ConstView& bias = {})
      : Expected(values_of(x), x.rows(), w, bias) {}
  Expected(const std::vector<double>& x, int64_t rows, const Operand& w,
           const ConstView& bias = {});

  /// `out` may be the top left corner of results that have `cols` columns.
  testing::AssertionResult matches(const ConstView& out) const;

  int64_t cols = 0;
  std::vector<double> values;
  std::vector<double> bounds;
};

}  // namespace cubemm::test
