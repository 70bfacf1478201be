// Generated operands for checking a kernel.
#pragma once

#include <vector>

#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/components/problem.hpp"

namespace cubemm {

/// Small values, whose sums are exact in any order. Padding, unused scales and C start as NaN.
class ExactOperands {
 public:
  static constexpr int64_t kMostBytes = int64_t{4} << 30;

  /// Throws ValueError if the arrays need more than kMostBytes together.
  explicit ExactOperands(const MatmulProblem& problem, const BasicSchedulerParams& params = {},
                         uint32_t seed = 0);

  /// Null for an array that the problem lacks.
  GmAddresses addresses();
  /// A, B, C, the bias, ScaleA and ScaleB, in that order.
  std::vector<cube::GmBuffer> buffers();

  /// The elements of C that differ from what `linear` gives.
  int64_t mismatches() const;
  void clear_output();

 private:
  std::vector<uint8_t> a_, b_, c_, bias_, scale_a_, scale_b_, expected_;
  DType c_type_;
};

}  // namespace cubemm
