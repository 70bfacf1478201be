// From tensors in any layout to the strided views that the CPU engine reads.
#pragma once

#include "cubemm/ascend/tensor/scratch_matrix.hpp"
#include "cubemm/ascend/tensor/tensor_product.hpp"

namespace cubemm {

/// Throws ValueError unless two strides describe the matrix.
View required_view(const char* name, const Matrix& matrix);

class StridedOperand {
 public:
  /// Views `from` in place where it can, and otherwise a copy that lasts until the next call.
  const Operand& assign(const TensorOperand& from, bool hf32 = false);

  const Operand& operand() const { return operand_; }
  bool is_copy() const { return is_copy_; }

 private:
  ConstView in_place_or_copied(const Matrix& matrix, ScratchMatrix& scratch);

  Operand operand_;
  ScratchMatrix elements_;
  ScratchMatrix scales_;
  bool is_copy_ = false;
};

}  // namespace cubemm
