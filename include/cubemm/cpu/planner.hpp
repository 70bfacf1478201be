// Tiling and thread counts for the CPU engine. They change speed, and never results.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cubemm/cpu/engine.hpp"
#include "cubemm/kernel/batched_kernel.hpp"
#include "cubemm/kernel/grouped_mx_kernel.hpp"

namespace cubemm::cpu {

struct Machine {
  int threads = 1;
  int64_t l2_bytes = 0;  // for each core; any value is safe

  static Machine current();
};

struct Plan {
  std::vector<GroupTiling> tilings;
  int workers = 1;
  SumOrder order = SumOrder::kSequential;
};

/// For groups of any types and shapes.
Plan plan(std::span<const Product> groups, std::optional<DType> activations, const Machine& machine,
          SumOrder order = SumOrder::kSequential);

/// Runs the grouped kernel on the CPU engine. The groups must be valid and their outputs apart.
void launch(std::span<const Product> groups, std::optional<DType> activations, const Plan& plan);

struct BatchedPlan {
  BatchedTiling tiling;
  int workers = 1;
  SumOrder order = SumOrder::kSequential;
};

/// For a stack of dense products that is repeated `repeats` times.
BatchedPlan plan_batched(const Product& batch, int64_t repeats, const Machine& machine,
                         SumOrder order = SumOrder::kSequential);

/// Runs the batched kernel on the CPU engine, on the same terms.
void launch(const Product& batch, std::span<const BatchAxis> outer, const BatchedPlan& plan);

}  // namespace cubemm::cpu
