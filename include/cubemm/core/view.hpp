// Non-owning views of the callers' memory.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "cubemm/core/error.hpp"
#include "cubemm/core/formats.hpp"

namespace cubemm {

/// A stack of `groups` matrices. Strides are in bytes and may be zero, negative or unaligned.
/// For 4-bit elements `cols` counts elements and `col_stride` steps from one pair to the next.
template <class Byte>
struct BasicView {
  Byte* data = nullptr;
  DType type = DType::kFloat32;
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t group_stride = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;

  /// Bytes of the smallest addressable unit: an element, or a pair of 4-bit ones.
  int64_t unit_bytes() const { return storage_bytes(type, 1); }
  int64_t units_per_row() const { return bit_width(type) == 4 ? ceil_div(cols, 2) : cols; }
  bool empty() const { return groups == 0 || rows == 0 || cols == 0; }

  Byte* at(int64_t row, int64_t col) const {
    return data + row * row_stride + (bit_width(type) == 4 ? col / 2 : col) * col_stride;
  }

  BasicView group(int64_t index) const {
    return {data + index * group_stride, type, 1, rows, cols, 0, row_stride, col_stride};
  }

  BasicView slice(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    return {at(row, col), type, groups, row_count, col_count, group_stride, row_stride, col_stride};
  }

  BasicView slice_rows(int64_t first, int64_t count) const { return slice(first, 0, count, cols); }

  operator BasicView<const uint8_t>() const
    requires(!std::is_const_v<Byte>)
  {
    return {data, type, groups, rows, cols, group_stride, row_stride, col_stride};
  }

  bool operator==(const BasicView&) const = default;
};

using View = BasicView<uint8_t>;
using ConstView = BasicView<const uint8_t>;

/// Views contiguous memory as [groups, rows, cols] elements of `type`.
template <class T>
auto view(T* data, DType type, int64_t groups, int64_t rows, int64_t cols) {
  using Byte = std::conditional_t<std::is_const_v<T>, const uint8_t, uint8_t>;
  const int64_t row_bytes = storage_bytes(type, cols);
  return BasicView<Byte>{
      reinterpret_cast<Byte*>(data), type, groups, rows, cols, rows * row_bytes, row_bytes,
      storage_bytes(type, 1)};
}

template <class T>
concept FloatElement = std::same_as<const T, const float> || std::same_as<const T, const Float16> ||
                       std::same_as<const T, const BFloat16>;

template <FloatElement T>
auto view(T* data, int64_t groups, int64_t rows, int64_t cols) {
  if constexpr (std::same_as<const T, const float>) {
    return view(data, DType::kFloat32, groups, rows, cols);
  } else {
    constexpr bool kIsHalf = std::same_as<const T, const Float16>;
    return view(data, kIsHalf ? DType::kFloat16 : DType::kBFloat16, groups, rows, cols);
  }
}

template <FloatElement T>
auto view(T* data, int64_t rows, int64_t cols) {
  return view(data, 1, rows, cols);
}

/// Rows that `pack` interleaves.
inline constexpr int kPackedRows = 16;

/// One side of a product, with K along its rows: dense, MX, or MX as `pack` lays it out.
struct Operand {
  ConstView elements;
  ConstView scales;  // [groups, rows, ceil(K / 32)] for unpacked MX elements; otherwise unused
  bool packed = false;

  Operand() = default;
  Operand(const ConstView& dense) : elements(dense) {}
  Operand(const View& dense) : elements(dense) {}
  Operand(const ConstView& mx_elements, const ConstView& mx_scales, bool is_packed = false)
      : elements(mx_elements), scales(mx_scales), packed(is_packed) {}

  DType type() const { return elements.type; }
  int64_t groups() const { return elements.groups; }
  int64_t rows() const { return elements.rows; }
  int64_t k() const { return elements.cols; }

  Operand group(int64_t index) const {
    return {elements.group(index), scales.group(index), packed};
  }

  bool operator==(const Operand&) const = default;

  Operand slice_rows(int64_t first, int64_t count) const {
    if (packed && first % kPackedRows != 0) {
      fail("a slice of packed weights starts at row ", first, "; expected a multiple of ",
           kPackedRows);
    }
    return {elements.slice_rows(first, count), scales.slice_rows(first, count), packed};
  }
};

/// Views a checkpoint's contiguous element and scale bytes as [groups, rows, k].
inline Operand mx_view(const uint8_t* elements, const uint8_t* scales, DType format, int64_t groups,
                       int64_t rows, int64_t k) {
  return {view(elements, format, groups, rows, k),
          view(scales, DType::kE8M0, groups, rows, block_count(k))};
}

}  // namespace cubemm
