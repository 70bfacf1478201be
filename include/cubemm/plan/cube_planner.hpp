// Finds a good legal tiling for an Ascend chip, and runs it with every check. This is the public
// header of src/ascend/plan.
#pragma once

#include <map>
#include <string>

#include "cubemm/ascend/components/matmul_kernel.hpp"
#include "cubemm/ascend/model/buffer_plan.hpp"
#include "cubemm/ascend/model/report.hpp"

namespace cubemm::cube {

/// Params by the documents' names, with `fullLoad` for the policy's mode.
using NamedParams = std::map<std::string, int64_t, std::less<>>;

/// Those that the problem's scheduler and block take, in the documents' order.
std::vector<std::pair<std::string, int64_t>> named_params(const MatmulProblem& problem,
                                                          const KernelParams& params);

/// The most Mmads that one run records. Each takes about 400 bytes.
inline constexpr int64_t kMostMmads = int64_t{1} << 22;

/// For a launch on all of the chip's cores.
struct Plan {
  MatmulProblem problem;
  Chip chip;
  KernelParams params;
  BufferPlan buffers;
  int64_t tiles = 0;
  double mmads = 0;
  Estimate estimate{};
  /// The timeline covers only the first rounds of tiles, and is scaled up to all.
  bool is_sampled = false;
};

/// Searches the Params that are not `given`. Throws ValueError, with the reason that the smallest
/// tiling fails for, if no legal one has the given values.
Plan plan(const MatmulProblem& problem, const Chip& chip, const NamedParams& given = {});

struct Simulation {
  Report report;
  /// Elements of C that differ from the CPU library's.
  int64_t mismatches = 0;

  bool ok() const { return report.ok() && mismatches == 0; }
};

/// Runs the plan on ExactOperands.
Simulation simulate(const Plan& plan, uint32_t seed = 0);

}  // namespace cubemm::cube
