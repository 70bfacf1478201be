// Makes plans in three steps: workers and tiles for the call (here), each product's tile shape
// (tile_shape.hpp), and the blocks within a tile (blocking.hpp). It reads no operand's values.
#pragma once

#include <optional>
#include <span>

#include "cpu/machine.hpp"
#include "cpu/plan/plan.hpp"
#include "cubemm/core/product.hpp"
#include "cubemm/cpu/sum_order.hpp"

namespace cubemm::cpu {

/// `activations` is as in LinearOptions.
GroupedPlan plan_groups(std::span<const Product> groups, std::optional<DType> activations,
                        const Machine& machine, SumOrder order = SumOrder::kSequential);

/// For a stack of dense products that is repeated `repeats` times.
BatchPlan plan_batch(const Product& batch, int64_t repeats, const Machine& machine,
                     SumOrder order = SumOrder::kSequential);

}  // namespace cubemm::cpu
