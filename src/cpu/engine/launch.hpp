// Runs a plan: each worker takes tiles through the tile loop and the block loop. The products must
// be valid and those that were planned, and their outputs must overlap nothing.
#pragma once

#include <span>

#include "cpu/plan/planner.hpp"
#include "cubemm/schedule/grouped_scheduler.hpp"

namespace cubemm::cpu {

/// The tiles of a plan, as one index over all groups.
BlockSchedulerGroupedMatmul schedule(std::span<const Product> groups, const GroupedPlan& plan);

void launch(std::span<const Product> groups, const GroupedPlan& plan, const Machine& machine);

/// `batch` is a stack of products, repeated along `outer`.
void launch(const Product& batch, std::span<const BatchAxis> outer, const BatchPlan& plan,
            const Machine& machine);

}  // namespace cubemm::cpu
