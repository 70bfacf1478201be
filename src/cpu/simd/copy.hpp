// Matrices from one set of strides to another.
#pragma once

#include "cpu/simd/vector.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm::cpu {
namespace {

/// Transposes a square of 16-byte or wider rows.
template <class Vector>
CUBEMM_INLINE void transpose_square(const uint8_t* from, int64_t from_stride, uint8_t* to,
                                    int64_t to_stride) {
  Vector square[kLengthOf<Vector>];
  CUBEMM_UNROLL
  for (int i = 0; i < kLengthOf<Vector>; ++i) square[i] = load<Vector>(from + i * from_stride);
  transpose(square);
  CUBEMM_UNROLL
  for (int i = 0; i < kLengthOf<Vector>; ++i) store(to + i * to_stride, square[i]);
}

/// `from` has contiguous columns, and `to` contiguous rows. The last squares overlap the others.
template <class Vector>
CUBEMM_INLINE bool transpose_matrix(const ConstView& from, const View& to) {
  constexpr int64_t kSide = kLengthOf<Vector>;
  constexpr int64_t kUnit = sizeof(Vector) / kSide;
  if (to.rows < kSide || to.cols < kSide) return false;
  const auto square = [&](int64_t next_row, int64_t next_col) CUBEMM_LAMBDA {
    const int64_t row = min(next_row, to.rows - kSide);
    const int64_t col = min(next_col, to.cols - kSide);
    transpose_square<Vector>(from.data + col * from.col_stride + row * kUnit, from.col_stride,
                             to.data + row * to.row_stride + col * kUnit, to.row_stride);
  };
  // Runs along the side whose lines are further apart, so that each of its pages is visited once.
  const bool by_columns =
      max(from.col_stride, -from.col_stride) > max(to.row_stride, -to.row_stride);
  for (int64_t outer = 0; outer < (by_columns ? to.cols : to.rows); outer += kSide) {
    for (int64_t inner = 0; inner < (by_columns ? to.rows : to.cols); inner += kSide) {
      square(by_columns ? inner : outer, by_columns ? outer : inner);
    }
  }
  return true;
}

template <class Unit>
void copy_units(ConstView from, View to) {
  using Short [[gnu::vector_size(16)]] = Unit;
  constexpr int64_t kUnit = sizeof(Unit);
  if (to.col_stride != kUnit && to.row_stride == kUnit) {
    from = from.transposed();
    to = to.transposed();
  }
  const bool is_transpose =
      to.col_stride == kUnit && from.col_stride != kUnit && from.row_stride == kUnit;
  const bool is_straight = to.col_stride == kUnit && from.col_stride == kUnit;
  if (is_straight && to.row_stride == to.cols * kUnit && from.row_stride == to.row_stride) {
    to.cols *= std::exchange(to.rows, 1);
  }
  for (int64_t group = 0; group < to.groups;
       ++group, from.data += from.group_stride, to.data += to.group_stride) {
    if (is_transpose && kUnit == 4 && transpose_matrix<U32>(from, to)) continue;
    if (is_transpose && transpose_matrix<Short>(from, to)) continue;
    for (int64_t row = 0; row < to.rows; ++row) {
      const uint8_t* source = from.data + row * from.row_stride;
      uint8_t* target = to.data + row * to.row_stride;
      if (is_straight) {
        std::memcpy(target, source, to.cols * kUnit);
        continue;
      }
      for (int64_t col = 0; col < to.cols; ++col) {
        store(target + col * to.col_stride, load<Unit>(source + col * from.col_stride));
      }
    }
  }
}

inline void copy_matrix(const ConstView& from, const View& to) {
  const int bits = bit_width(to.type);
  if (bits == 32) return copy_units<uint32_t>(from, to);
  if (bits == 16) return copy_units<uint16_t>(from, to);
  copy_units<uint8_t>(from, to);
}

}  // namespace
}  // namespace cubemm::cpu
