#include "cpu/engine/launch.hpp"

#include <algorithm>

#include "cpu/engine/engine.hpp"
#include "cubemm/kernel/tile_loop.hpp"
#include "cubemm/schedule/basic_scheduler.hpp"
#include "cubemm/schedule/tile_queue.hpp"

namespace cubemm::cpu {

namespace {

/// What one thread does. `plan_of(problem)` and `tile_at(place)` resolve the scheduler's indices.
template <class Scheduler, class PlanOf, class TileAt>
struct Worker {
  void operator()(int index) const {
    CpuEngine engine(memory);
    CpuBlockLoop block_loop(engine);
    const ProductPlan* followed = nullptr;
    const auto begin_problem = [&](int64_t problem) {
      const ProductPlan& plan = plan_of(problem);
      if (std::exchange(followed, &plan) == &plan) return;
      engine.reserve(workspace_bytes);
      engine.follow(plan);
      block_loop.configure(plan.block_tiling());
    };
    const auto run_tile = [&](TilePlace place, std::optional<TilePlace> next) {
      if (!next || !looks_ahead) return block_loop(tile_at(place));
      const Product next_tile = tile_at(*next);
      engine.look_ahead(next_tile);
      block_loop(tile_at(place));
    };
    run_tiles(scheduler, queue, index, begin_problem, run_tile);
  }

  const Scheduler& scheduler;
  TileQueue& queue;
  PlanOf plan_of;
  TileAt tile_at;
  std::pmr::memory_resource* memory;
  int64_t workspace_bytes;
  bool looks_ahead = true;
};
template <class Scheduler, class PlanOf, class TileAt, class... Others>
Worker(Scheduler, TileQueue&, PlanOf, TileAt, Others...) -> Worker<Scheduler, PlanOf, TileAt>;

Product slice(const Product& product, Region region) {
  return product.slice(region.row, region.col, region.rows, region.cols);
}

}  // namespace

BlockSchedulerGroupedMatmul schedule(std::span<const Product> groups, const GroupedPlan& plan) {
  BlockSchedulerGroupedMatmul scheduler;
  scheduler.Reserve(groups.size());
  for (size_t index = 0; index < groups.size(); ++index) {
    const Product& group = groups[index];
    const ProductPlan& own = plan.products[index];
    scheduler.AddGroup({group.m(), group.n(), group.k()},
                       {own.tile.mc, ceil_div(own.tile.columns, group.gate.rows_per_output()),
                        own.choice.kernel->memory_bound_rows});
  }
  return scheduler;
}

void launch(std::span<const Product> groups, const GroupedPlan& plan, const Machine& machine) {
  const BlockSchedulerGroupedMatmul scheduler = schedule(groups, plan);
  TileQueue queue(scheduler, plan.workers);
  const auto plan_of = [&](int64_t group) -> const ProductPlan& { return plan.products[group]; };
  const auto tile_at = [&](TilePlace place) { return slice(groups[place.problem], place.region); };
  const Worker worker{scheduler, queue, plan_of, tile_at, machine.memory, plan.workspace_bytes};
  machine.threads.run(plan.workers, std::cref(worker));
}

void launch(const Product& batch, std::span<const BatchAxis> outer, const BatchPlan& plan,
            const Machine& machine) {
  const TileShape& shape = plan.product.tile;
  const int64_t stacks = ceil_div(batch.c.groups, shape.stack_height);
  const auto scheduler = row_by_row({batch.m(), batch.n(), batch.k(), stacks * count_of(outer)},
                                    shape.mc, shape.columns);
  TileQueue queue(scheduler, plan.workers);
  const auto plan_of = [&](int64_t /*stack*/) -> const ProductPlan& { return plan.product; };
  const auto tile_at = [&](TilePlace place) {
    Product tile = slice(batch, place.region);
    const auto advance = [&](const BatchAxis& axis, int64_t steps) {
      tile.a.elements.data += steps * axis.a_stride;
      tile.b.elements.data += steps * axis.b_stride;
      tile.c.data += steps * axis.c_stride;
    };
    const int64_t first = place.problem % stacks * shape.stack_height;
    const int64_t count = std::min(shape.stack_height, batch.c.groups - first);
    tile.a.elements.groups = tile.b.elements.groups = tile.c.groups = count;
    advance(
        {count, tile.a.elements.group_stride, tile.b.elements.group_stride, tile.c.group_stride},
        first);
    int64_t index = place.problem / stacks;
    for (const BatchAxis& axis : outer) {
      advance(axis, index % axis.count);
      index /= axis.count;
    }
    return tile;
  };
  const Worker worker{scheduler,       queue,          plan_of,
                      tile_at,         machine.memory, plan.product.workspace.bytes,
                      plan.looks_ahead};
  machine.threads.run(plan.workers, std::cref(worker));
}

}  // namespace cubemm::cpu
