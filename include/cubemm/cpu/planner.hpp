// Tiling and thread counts for the CPU engine. They change speed, and never results.
#pragma once

#include <optional>
#include <span>
#include <vector>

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
};

Plan plan(std::span<const Product> groups, std::optional<DType> activations,
          const Machine& machine);

/// Runs the grouped kernel on the CPU engine. The groups must be valid and their outputs apart.
void launch(std::span<const Product> groups, std::optional<DType> activations, const Plan& plan);

}  // namespace cubemm::cpu
