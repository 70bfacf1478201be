#pragma once

#include <span>

#include "cubemm/ascend/tensor/matrix.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm {

/// A contiguous row-major matrix whose memory is reused from one shape to the next.
class ScratchMatrix {
 public:
  /// Leaves the elements undefined.
  const Matrix& reshape(DType type, int64_t rows, int64_t cols);
  /// Takes a copy of `source`, converted to `type`.
  const Matrix& assign(const Matrix& source, DType type);
  const Matrix& assign(const Matrix& source) { return assign(source, source.type); }
  void round_to_hf32();

  const Matrix& matrix() const { return matrix_; }
  View view() const {
    return cubemm::view(matrix_.data, matrix_.type, 1, matrix_.rows(), matrix_.cols());
  }
  template <class T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(matrix_.data),
            static_cast<size_t>(matrix_.rows() * matrix_.cols())};
  }

 private:
  Buffer memory_;
  Matrix matrix_;
};

}  // namespace cubemm
