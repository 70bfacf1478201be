#include "cubemm/cpu/planner.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "cpu/dispatch.hpp"
#include "cubemm/core/executor.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

namespace {

constexpr int64_t kKiB = 1024;
/// Unpacked weights are packed this much K at a time.
constexpr int64_t kPackWindow = 8192;
/// Weights times rows that are worth waking one more thread for: a few microseconds.
constexpr double kWorkPerThread = 100e3;
/// Enough tiles for stealing to even out the threads.
constexpr int64_t kTilesPerThread = 4;

/// The most rows of A to convert at once. Each band of rows reads the weights again.
int64_t band_height(const Route& route, int64_t k, int64_t l2_bytes) {
  constexpr int64_t kMostRows = 384;
  constexpr int64_t kAmortisingRows = 144;
  constexpr int64_t kMostBytes = 3072 * kKiB;
  const int64_t row_bytes = std::max<int64_t>(1, block_count(k)) * route.block_bytes();
  const int64_t cached = std::clamp(l2_bytes, 256 * kKiB, 4096 * kKiB) * 5 / 8 / row_bytes;
  // Vector kernels read A slowly enough to take it from L3, which beats decoding more often.
  const int64_t wanted = route.family->is_matrix_unit
                             ? std::max<int64_t>(cached, route.family->row_unit)
                             : std::max(cached, kAmortisingRows);
  return std::clamp<int64_t>(std::min(wanted, kMostBytes / row_bytes), 1, kMostRows);
}

/// Splits `rows` into equal bands of whole register tiles, none taller than `limit`.
int64_t even_height(int64_t rows, int64_t limit, const Route& route) {
  if (rows <= limit) return std::max<int64_t>(rows, 1);
  const int64_t unit = route.family->row_unit;
  if (limit < unit) return limit;
  return round_up(ceil_div(rows, ceil_div(rows, limit / unit * unit)), unit);
}

GroupTiling tile_group(const Product& group, const Route& route, int64_t bands_wanted,
                       int64_t l2_bytes) {
  const int64_t shared_height =
      std::max<int64_t>(ceil_div(group.m(), bands_wanted), route.family->row_unit);
  const int64_t rows = even_height(
      group.m(), std::min(band_height(route, group.k(), l2_bytes), shared_height), route);
  const int64_t k = std::max<int64_t>(group.k(), 1);
  const int64_t windows = group.b.packed ? 1 : ceil_div(k, kPackWindow);
  const int64_t b_window = round_up(ceil_div(k, windows), MXFP_DIVISOR_SIZE);
  const int64_t whole_k = windows * b_window;
  return {{rows, kPanelWidth, ceil_div(route.family->memory_bound_rows, route.pairing.terms)},
          {{rows, kPanelWidth, b_window}, {whole_k, b_window, whole_k}, !group.bias.empty()}};
}

}  // namespace

Machine Machine::current() {
  static const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return {num_threads(), l2_bytes};
}

Plan plan(std::span<const Product> groups, std::optional<DType> activations,
          const Machine& machine) {
  const InstructionSet& isa = instruction_set();
  const auto route_of = [&](const Product& group) {
    return choose_route(isa, group.a.type(), group.b.type(), activations);
  };

  double work = 0;
  int64_t panels = 0;
  for (const Product& group : groups) {
    const Route route = route_of(group);
    const int64_t passes =
        ceil_div(group.m() * route.pairing.terms, route.family->memory_bound_rows);
    work += static_cast<double>(passes) * static_cast<double>(round_up(group.n(), kPanelWidth)) *
            static_cast<double>(group.k() + kMxBlock);
    if (group.m() > 0) panels += ceil_div(group.n(), kPanelWidth);
  }

  Plan chosen;
  chosen.workers = static_cast<int>(
      std::clamp(work / kWorkPerThread, 1.0, static_cast<double>(machine.threads)));
  const int64_t bands_wanted =
      chosen.workers == 1 ? 1 : ceil_div(chosen.workers * kTilesPerThread, panels);
  chosen.tilings.reserve(groups.size());
  for (const Product& group : groups) {
    chosen.tilings.push_back(tile_group(group, route_of(group), bands_wanted, machine.l2_bytes));
  }
  return chosen;
}

void launch(std::span<const Product> groups, std::optional<DType> activations, const Plan& plan) {
  const GroupedMxKernel kernel(groups, plan.tilings);
  const auto workers = static_cast<int>(kernel.scheduler().GetBlockNum(plan.workers));
  TileQueue queue(kernel.scheduler(), workers);
  run_workers(workers, [&](int worker) {
    CpuEngine engine(activations);
    kernel.run<FullLoad::kA>(engine, queue, worker);
  });
}

}  // namespace cubemm::cpu
