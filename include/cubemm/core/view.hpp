// Non-owning views of the callers' memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "cubemm/core/error.hpp"
#include "cubemm/core/formats.hpp"

namespace cubemm {

/// A stack of `groups` matrices. Strides are in bytes and may be zero, negative or unaligned.
/// `cols` always counts elements. For 4-bit elements and GGUF blocks, `col_stride` steps from one
/// byte to the next.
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

  /// Bytes of the smallest addressable unit: an element, or else one byte.
  int64_t unit_bytes() const { return cubemm::unit_bytes(type); }
  int64_t units_per_row() const { return has_scales(type) ? storage_bytes(type, cols) : cols; }
  bool empty() const { return groups == 0 || rows == 0 || cols == 0; }

  /// In GGUF blocks, `col` must start a block.
  Byte* at(int64_t row, int64_t col) const {
    const int64_t unit = col * format_of(type).block_units >> 5;
    return data + row * row_stride + unit * col_stride;
  }

  BasicView group(int64_t index) const {
    return {data + index * group_stride, type, 1, rows, cols, 0, row_stride, col_stride};
  }

  BasicView slice(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    return {at(row, col), type, groups, row_count, col_count, group_stride, row_stride, col_stride};
  }

  BasicView slice_rows(int64_t first, int64_t count) const { return slice(first, 0, count, cols); }

  /// Not for 4-bit elements or GGUF blocks.
  BasicView transposed() const {
    return {data, type, groups, cols, rows, group_stride, col_stride, row_stride};
  }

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
  return BasicView<Byte>{reinterpret_cast<Byte*>(data),
                         type,
                         groups,
                         rows,
                         cols,
                         rows * row_bytes,
                         row_bytes,
                         unit_bytes(type)};
}

template <class T>
inline constexpr std::optional<DType> kDTypeOf = std::nullopt;
template <class T>
inline constexpr auto kDTypeOf<const T> = kDTypeOf<T>;
template <>
inline constexpr std::optional kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr std::optional kDTypeOf<Float16> = DType::kFloat16;
template <>
inline constexpr std::optional kDTypeOf<BFloat16> = DType::kBFloat16;
template <>
inline constexpr std::optional kDTypeOf<int8_t> = DType::kInt8;
template <>
inline constexpr std::optional kDTypeOf<int32_t> = DType::kInt32;

template <class T>
concept DenseElement = kDTypeOf<T>.has_value();

template <DenseElement T>
auto view(T* data, int64_t groups, int64_t rows, int64_t cols) {
  return view(data, *kDTypeOf<T>, groups, rows, cols);
}

template <DenseElement T>
auto view(T* data, int64_t rows, int64_t cols) {
  return view(data, 1, rows, cols);
}

/// The rows of a packed matrix that an operand shows.
struct PackedRows {
  int64_t first = 0;
  int64_t total = 0;
  int64_t matrix_bytes = 0;  // of all `total` rows

  bool operator==(const PackedRows&) const = default;
};

/// One side of a product, with K along its rows: in any format, as stored or as packed.
struct Operand {
  ConstView elements;
  ConstView scales;  // [groups, rows, ceil(K / 32)] for unpacked MX elements; otherwise unused
  std::optional<PackedRows> packed;
  /// Activations only: if set, row i is row `row_index[i]` of the views.
  const int32_t* row_index = nullptr;
  /// Set where a temporary MxTensor or PackedWeights gave this operand, which would dangle without.
  std::shared_ptr<const void> owner;

  Operand() = default;
  Operand(const ConstView& dense) : elements(dense) {}
  Operand(const View& dense) : elements(dense) {}
  Operand(const ConstView& mx_elements, const ConstView& mx_scales)
      : elements(mx_elements), scales(mx_scales) {}

  DType type() const { return elements.type; }
  int64_t groups() const { return elements.groups; }
  int64_t rows() const { return elements.rows; }
  int64_t k() const { return elements.cols; }
  int64_t stored_row(int64_t row) const { return row_index != nullptr ? row_index[row] : row; }

  Operand group(int64_t index) const {
    Operand part = *this;
    part.elements = elements.group(index);
    part.scales = scales.group(index);
    return part;
  }

  Operand slice_rows(int64_t first, int64_t count) const {
    Operand part = *this;
    part.elements.rows = part.scales.rows = count;
    if (row_index != nullptr) {
      part.row_index += first;
    } else if (packed) {
      part.packed->first += first;
    } else {
      part.elements.data += first * elements.row_stride;
      part.scales.data += first * scales.row_stride;
    }
    return part;
  }

  /// These rows of an operand that has no index yet. `index` must outlive the result.
  Operand gather(std::span<const int32_t> index) const {
    Operand part = slice_rows(0, std::ssize(index));
    part.row_index = index.data();
    return part;
  }

  Operand owned_by(std::shared_ptr<const void> memory) const {
    Operand shared = *this;
    shared.owner = std::move(memory);
    return shared;
  }

  bool operator==(const Operand&) const = default;
};

/// Views a checkpoint's contiguous element and scale bytes as [groups, rows, k].
inline Operand mx_view(const uint8_t* elements, const uint8_t* scales, DType format, int64_t groups,
                       int64_t rows, int64_t k) {
  return {view(elements, format, groups, rows, k),
          view(scales, DType::kE8M0, groups, rows, block_count(k))};
}

}  // namespace cubemm
