#include <algorithm>

#include "cubemm/core/executor.hpp"
#include "cubemm/cpu/planner.hpp"

namespace cubemm::cpu {

namespace {

/// Calls `run(engine, queue, worker)` on each worker that the kernel has a tile for.
template <class Kernel, class Run>
void run_kernel(const Kernel& kernel, int most_workers, std::optional<DType> activations,
                SumOrder order, const Run& run) {
  const auto workers =
      static_cast<int>(std::min<int64_t>(kernel.scheduler().GetTileNum(), most_workers));
  TileQueue queue(kernel.scheduler(), workers);
  const auto work = [&](int worker) {
    CpuEngine engine(activations, order);
    run(engine, queue, worker);
  };
  run_workers(workers, std::cref(work));
}

}  // namespace

void launch(std::span<const Product> groups, std::optional<DType> activations, const Plan& plan) {
  const GroupedMxKernel kernel(groups, plan.tilings);
  run_kernel(kernel, plan.workers, activations, plan.order,
             [&](CpuEngine& engine, TileQueue& queue, int worker) {
               kernel.run<FullLoad::kA>(engine, queue, worker);
             });
}

void launch(const Product& batch, std::span<const BatchAxis> outer, const BatchedPlan& plan) {
  const BatchedKernel kernel(batch, outer, plan.tiling);
  run_kernel(
      kernel, plan.workers, std::nullopt, plan.order,
      [&](CpuEngine& engine, TileQueue& queue, int worker) { kernel.run(engine, queue, worker); });
}

}  // namespace cubemm::cpu
