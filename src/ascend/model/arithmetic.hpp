// The sums of Mmad and Fixpipe, done by the CPU engine's kernels.
#pragma once

#include "cubemm/ascend/model/core.hpp"
#include "cubemm/ascend/tensor/strided_operand.hpp"

namespace cubemm::cube {

class Arithmetic {
 public:
  /// `product.c` is in L0C, and its K is whole fractals.
  void mmad(const TensorProduct& product, bool hf32);
  void fixpipe(const Matrix& to, const Matrix& sums, const FixpipeParams& params);

 private:
  StridedOperand a_, b_;
  ScratchMatrix sums_, addend_;
};

}  // namespace cubemm::cube
