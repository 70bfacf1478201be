// How a tile is cut into blocks, where the kernel reads each operand, and the workspace for that.
#pragma once

#include <algorithm>

#include "cpu/plan/plan.hpp"
#include "cpu/tuning.hpp"
#include "cubemm/core/product.hpp"
#include "cubemm/cpu/sum_order.hpp"

namespace cubemm::cpu {

/// Completes the plan for tiles of `product` that are no larger than `tile`.
ProductPlan plan_blocks(const Product& product, const KernelChoice& choice, SumOrder order,
                        const TileShape& tile, const CacheBudget& budget);

/// Whether this many rows of the weights are so few that one packed block holds them all.
bool packs_whole(const Operand& weights, int64_t columns, int64_t rows, const CacheBudget& budget);

/// Whether `rows` of activations are better multiplied by these weights as stored than packed.
bool prefers_streaming(const KernelChoice& choice, const Operand& weights, int64_t rows);

/// Cuts `extent` into equal multiples of `unit`, none longer than `limit` unless the unit is.
inline int64_t even_cut(int64_t extent, int64_t limit, int64_t unit) {
  if (extent <= limit) return std::max<int64_t>(extent, 1);
  const int64_t parts = ceil_div(extent, std::max(limit / unit * unit, unit));
  return std::min(extent, round_up(ceil_div(extent, parts), unit));
}

}  // namespace cubemm::cpu
