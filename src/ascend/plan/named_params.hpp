#pragma once

#include <string_view>

#include "cubemm/plan/cube_planner.hpp"

namespace cubemm::cube {

/// Throws ValueError for a name that the problem's kernel lacks, or a value out of its range.
void set_param(const MatmulProblem& problem, KernelParams& params, std::string_view name,
               int64_t value);

}  // namespace cubemm::cube
