#include "cpu/plan/planner.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/plan/blocking.hpp"
#include "cpu/plan/tile_shape.hpp"

namespace cubemm::cpu {

namespace {

using namespace sharing;

/// The threads that this many cycles are worth, and the tiles that they need.
Share share_of(double cycles, const Machine& machine) {
  const double threads = machine.threads.count();
  const auto workers = static_cast<int64_t>(std::clamp(cycles / kCyclesPerThread, 1.0, threads));
  if (workers == 1) return {1, 1};
  const bool are_many = workers > kFewThreads;
  const auto worthwhile = static_cast<int64_t>(cycles / static_cast<double>(workers) /
                                               (are_many ? kCyclesPerSmallTile : kCyclesPerTile));
  return {workers, workers * std::clamp<int64_t>(
                                 worthwhile, 1, are_many ? kSmallTilesPerThread : kTilesPerThread)};
}

int64_t tiles_in(const Product& product, const TileShape& tile) {
  return ceil_div(product.m(), tile.mc) * ceil_div(product.b.rows(), tile.columns);
}

}  // namespace

GroupedPlan plan_groups(std::span<const Product> groups, std::optional<DType> activations,
                        const Machine& machine, SumOrder order) {
  const auto choice_for = [&](const Product& group) {
    return choose_kernel(*machine.isa, group.a.type(), group.b.type(), activations);
  };
  const auto cost = [](const Product& group, const KernelChoice& choice) {
    return cost_of(choice, group.m(), (group.up ? 2 : 1) * group.b.rows(), group.k());
  };
  double total = 1;
  for (const Product& group : groups) total += cost(group, choice_for(group));
  const Share whole = share_of(total, machine);

  GroupedPlan plan;
  plan.products.reserve(groups.size());
  int64_t tiles = 0;
  for (const Product& group : groups) {
    const KernelChoice choice = choice_for(group);
    const auto part_of = [part = cost(group, choice) / total](int64_t all) {
      return std::max<int64_t>(std::llround(std::ceil(part * static_cast<double>(all))), 1);
    };
    const TileShape tile = shape_tiles(
        group, choice, order, {part_of(whole.workers), part_of(whole.tiles)}, machine.budget);
    const ProductPlan& added =
        plan.products.emplace_back(plan_blocks(group, choice, order, tile, machine.budget));
    plan.workspace_bytes = std::max(plan.workspace_bytes, added.workspace.bytes);
    if (tiles < whole.workers) tiles += tiles_in(group, tile);
  }
  plan.workers = static_cast<int>(std::min(whole.workers, tiles));
  return plan;
}

BatchPlan plan_batch(const Product& batch, int64_t repeats, const Machine& machine,
                     SumOrder order) {
  const KernelChoice choice = choose_kernel(*machine.isa, batch.a.type(), batch.b.type(), {});
  const CacheBudget& budget = machine.budget;
  const int64_t count = std::max<int64_t>(batch.c.groups * repeats, 1);
  const auto [workers, tiles] = share_of(
      cost_of(choice, batch.m(), batch.n(), batch.k()) * static_cast<double>(count), machine);
  TileShape tile =
      shape_tiles(batch, choice, order, {ceil_div(workers, count), ceil_div(tiles, count)}, budget);

  bool looks_ahead = true;
  if (batch.c.groups > 1 && tile.mc >= batch.m() && tile.columns >= batch.n()) {
    // Converted A, the sums, and half of B, which often needs no packed copy.
    const int64_t columns = round_up(tile.columns, kLineColumns);
    const int64_t bytes = tile.mc * (choice.row_bytes(tile.a_window) + 4 * columns) +
                          columns * storage_bytes(batch.b.type(), batch.k()) / 2;
    tile.stack_height =
        std::clamp<int64_t>(std::min(budget.stack() / bytes, count / tiles), 1, batch.c.groups);
    const int64_t operand_bytes = storage_bytes(batch.a.type(), batch.m() * batch.k()) +
                                  storage_bytes(batch.b.type(), batch.n() * batch.k());
    looks_ahead = tile.stack_height == 1 || operand_bytes > budget.l2() / ceil_div(count, workers);
  }
  const int64_t all_tiles =
      workers == 1 ? 1
                   : tiles_in(batch, tile) * ceil_div(batch.c.groups, tile.stack_height) * repeats;
  return {plan_blocks(batch, choice, order, tile, budget),
          static_cast<int>(std::min(workers, all_tiles)), looks_ahead};
}

}  // namespace cubemm::cpu
