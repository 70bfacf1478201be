// Typed tensors in global memory, as the documents make and slice them.
#pragma once

#include <concepts>

#include "cubemm/ascend/tensor/matrix.hpp"
#include "cubemm/ascend/tensor/patterns.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/tuple.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

using GmAddress = uint8_t*;

/// A shape and its pattern. The element type, which sets a fractal's width, comes with the pointer.
template <class Ptn>
struct FrameLayout {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t leading = 0;
};

/// The shape is the logical one, transposed or not: A is [M, K] and B is [K, N]. 4-bit elements
/// count singly. `leading` is the stride of ND rows or DN columns, in elements.
template <class Ptn = NDLayoutPtn>
FrameLayout<Ptn> MakeLayout(int64_t rows, int64_t cols, int64_t leading = 0) {
  return {rows, cols, leading};
}

/// ND rows in runs of `sliceM`, whose starts lie `srcNdStride` rows apart.
struct SliceLayoutPtn : NDLayoutPtn {};

struct SliceLayout {
  FrameLayout<NDLayoutPtn> frame;
  int64_t sliceM = 0;
  int64_t srcNdStride = 0;
};

inline SliceLayout MakeSliceLayout(int64_t rows, int64_t cols, int64_t sliceM, int64_t srcNdStride,
                                   int64_t leading = 0) {
  return {{rows, cols, leading}, sliceM, srcNdStride};
}

/// Throws unless the slice lies within `whole`.
inline Matrix checked_slice(const Matrix& whole, const Shape2& coord, const Shape2& shape) {
  const auto [row, col] = coord;
  const auto [rows, cols] = shape;
  if (row < 0 || col < 0 || rows < 0 || cols < 0 || rows > whole.rows() - row ||
      cols > whole.cols() - col) {
    fail("the slice is ", rows, " x ", cols, " at (", row, ", ", col, "); expected it within the ",
         whole.rows(), " x ", whole.cols(), " tensor");
  }
  return whole.slice(row, col, rows, cols);
}

template <class T, class Ptn>
class Tensor {
 public:
  using Element = T;
  using LayoutPtn = Ptn;

  Tensor() = default;
  explicit Tensor(const Matrix& matrix) : matrix_(matrix) {}

  /// Coordinates are logical ones, in every layout.
  Tensor Slice(const Shape2& coord, const Shape2& shape) const {
    return Tensor(checked_slice(matrix_, coord, shape));
  }

  Shape2 GetShape() const { return {matrix_.rows(), matrix_.cols()}; }

  /// The element in the host's memory, for filling and reading tensors outside kernels.
  T& operator()(int64_t row, int64_t col) const {
    static_assert(bit_width(kElementType<T>) >= 8, "A 4-bit element has no address of its own.");
    const Matrix element = checked_slice(matrix_, {row, col}, {1, 1});
    return reinterpret_cast<T*>(element.data)[element.layout.offset(0, 0)];
  }

  operator const Matrix&() const { return matrix_; }

 private:
  Matrix matrix_;
};

template <class T, class Ptn>
Tensor<T, Ptn> MakeTensor(T* data, const FrameLayout<Ptn>& frame) {
  constexpr DType kType = kElementType<T>;
  return Tensor<T, Ptn>({reinterpret_cast<uint8_t*>(const_cast<std::remove_const_t<T>*>(data)),
                         kType,
                         Ptn::kPattern.layout(kType, frame.rows, frame.cols, frame.leading)});
}

template <class T>
Tensor<T, SliceLayoutPtn> MakeTensor(T* data, const SliceLayout& sliced) {
  Matrix matrix = MakeTensor(data, sliced.frame);
  matrix.layout = with_sliced_rows(matrix.layout, sliced.sliceM, sliced.srcNdStride);
  return Tensor<T, SliceLayoutPtn>(matrix);
}

/// The same from a GM_ADDR, with the element type spelled out.
template <class T, class Frame>
auto MakeTensor(GmAddress address, const Frame& frame)
  requires(!std::same_as<T, uint8_t>)
{
  return MakeTensor(reinterpret_cast<T*>(address), frame);
}

/// One group of weights from `pack`, as a transposed B that carries its own scales. CPU only.
template <class T>
class PackedTensor {
 public:
  using Element = T;
  using LayoutPtn = DNLayoutPtn;

  explicit PackedTensor(const Operand& packed)
      : packed_(packed),
        extent_{nullptr, packed.type(), Layout::row_major(packed.k(), packed.rows(), 0)} {
    if (!packed.packed || packed.type() != kElementType<T> || packed.groups() != 1) {
      fail<TypeError>("the weights are ", packed.groups(), packed.packed ? " packed" : " unpacked",
                      " groups of ", name_of(packed.type()), "; expected one packed group of ",
                      name_of(kElementType<T>));
    }
  }

  PackedTensor Slice(const Shape2& coord, const Shape2& shape) const {
    return {packed_, checked_slice(extent_, coord, shape)};
  }

  const Operand& packed() const { return packed_; }
  operator const Matrix&() const { return extent_; }

 private:
  PackedTensor(const Operand& packed, const Matrix& extent) : packed_(packed), extent_(extent) {}

  Operand packed_;
  Matrix extent_;
};

}  // namespace cubemm
