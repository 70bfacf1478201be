// Matrices from one set of strides to another.
#pragma once

#include "cpu/kernels/vector.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm::cpu {
namespace {

/// A vector of 16-byte pieces that lie `stride` apart.
template <int kBytes = kVectorBytes>
CUBEMM_INLINE auto load_pieces(const uint8_t* from, int64_t stride) {
  if constexpr (kBytes == 16) {
    using Piece [[gnu::vector_size(16)]] = uint32_t;
    return load<Piece>(from);
  } else {
    const auto low = load_pieces<kBytes / 2>(from, stride);
    const auto high = load_pieces<kBytes / 2>(from + kBytes / 32 * stride, stride);
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) CUBEMM_LAMBDA {
      return __builtin_shufflevector(low, high, kLane...);
    }(std::make_integer_sequence<int, kBytes / 4>{});
  }
}

/// Transposes as many rows of 16 bytes as the vector has lanes. Loads put the pieces in place.
/// Only the first `kept` rows of the result are stored.
template <class Vector>
CUBEMM_INLINE void transpose_block(const uint8_t* from, int64_t from_stride, uint8_t* to,
                                   int64_t to_stride, int64_t kept) {
  constexpr int kRows = kPieceLength<Vector>;
  Vector rows[kRows];
  CUBEMM_UNROLL
  for (int i = 0; i < kRows; ++i, from += from_stride) {
    keep_pointer(from);
    rows[i] = as<Vector>(load_pieces<sizeof(Vector)>(from, kRows * from_stride));
  }
  transpose_pieces(rows);
  CUBEMM_UNROLL
  for (int i = 0; i < kRows; ++i, to += to_stride) {
    if (i < kept) store(to, rows[i]);
  }
}

/// `from` has contiguous columns, and `to` contiguous rows. The last blocks overlap the others.
/// Returns the columns that it has done.
template <class Vector>
CUBEMM_INLINE int64_t transpose_matrix(const ConstView& from, const View& to) {
  constexpr int64_t kHeight = kPieceLength<Vector>;
  constexpr int64_t kWidth = kLengthOf<Vector>;
  constexpr int64_t kUnit = sizeof(Vector) / kWidth;
  const auto transpose_at = [&](int64_t row, int64_t col, int64_t kept) CUBEMM_LAMBDA {
    transpose_block<Vector>(from.data + col * from.col_stride + row * kUnit, from.col_stride,
                            to.data + row * to.row_stride + col * kUnit, to.row_stride, kept);
  };
  if (to.rows < kHeight) {
    // A short column's piece takes in the columns after it, as long as there are some.
    int64_t col = 0;
    if (from.col_stride != to.rows * kUnit) return 0;
    for (; (to.cols - col - kWidth + 1) * to.rows >= kHeight; col += kWidth)
      transpose_at(0, col, to.rows);
    return col;
  }
  if (to.cols < kWidth) return 0;
  // Runs along the side whose lines are further apart, so that each of its pages is visited once.
  const bool by_columns =
      max(from.col_stride, -from.col_stride) > max(to.row_stride, -to.row_stride);
  // A band is a whole cache line of the source.
  const int64_t band = by_columns ? to.rows : 4 * kHeight;
  for (int64_t first = 0; first < to.rows; first += band) {
    for (int64_t col = 0; col < to.cols; col += kWidth) {
      for (int64_t row = first; row < min(first + band, to.rows); row += kHeight) {
        transpose_at(min(row, to.rows - kHeight), min(col, to.cols - kWidth), kHeight);
      }
    }
  }
  return to.cols;
}

template <class Unit>
void copy_units(ConstView from, View to) {
  using Long [[gnu::vector_size(kVectorBytes)]] = Unit;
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
    int64_t done = is_transpose ? transpose_matrix<Long>(from, to) : 0;
    if (is_transpose && done == 0) done = transpose_matrix<Short>(from, to);
    if (done == to.cols) continue;
    for (int64_t row = 0; row < to.rows; ++row) {
      const uint8_t* source = from.data + row * from.row_stride;
      uint8_t* target = to.data + row * to.row_stride;
      if (is_straight) {
        std::memcpy(target, source, to.cols * kUnit);
        continue;
      }
      for (int64_t col = done; col < to.cols; ++col) {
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
