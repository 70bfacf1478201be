// A closed form of the timeline, quick enough to shortlist thousands of tilings.
#pragma once

#include "cubemm/plan/cube_planner.hpp"

namespace cubemm::cube {

struct RoughCost {
  double cycles = 0;  // of the slowest core
  double mmads = 0;
};

/// A problem's products, or where it has many groups an even sample of them.
struct ProductSample {
  explicit ProductSample(const MatmulProblem& problem);

  std::vector<GemmShape> shapes;
  /// The products that each shape stands for.
  double weight = 1;
};

/// Throws ValueError if the scheduler refuses the Params.
RoughCost rough_cost(const MatmulProblem& problem, const ProductSample& sample, const Chip& chip,
                     const KernelParams& params, const BlockTiling& tiling, Region pass);

}  // namespace cubemm::cube
