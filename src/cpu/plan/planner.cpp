#include "cubemm/cpu/planner.hpp"

#include <algorithm>
#include <cmath>

#include "core/cache_size.hpp"
#include "cpu/plan/tile_shape.hpp"
#include "cpu/walk.hpp"
#include "cubemm/core/executor.hpp"

namespace cubemm::cpu {

namespace {

int workers_for(double cycles, const Machine& machine) {
  constexpr double kCyclesPerThread = 20000;  // about twice what waking one takes
  return static_cast<int>(
      std::clamp(cycles / kCyclesPerThread, 1.0, static_cast<double>(machine.threads)));
}

int64_t tiles_for(int workers, double cycles) {
  if (workers == 1) return 1;
  // Enough for stealing to even the threads out. Among many, one always ends a whole tile late.
  const bool are_many = workers > 8;
  const auto worthwhile = static_cast<int64_t>(cycles / workers / (are_many ? 5000 : 60000));
  return workers * std::clamp<int64_t>(worthwhile, 1, are_many ? 12 : 4);
}

}  // namespace

Machine Machine::current() {
  static const int64_t l2_bytes = l2_bytes_per_core();
  return {num_threads(), l2_bytes};
}

Plan plan(std::span<const Product> groups, std::optional<DType> activations, const Machine& machine,
          SumOrder order) {
  const InstructionSet& isa = instruction_set();
  const auto route_of = [&](const Product& group) {
    return choose_kernel(isa, group.a.type(), group.b.type(), activations);
  };
  const auto cost = [&](const Product& group) {
    const int64_t matrices = group.gate.gating == Gating::kSwiGlu ? 2 : 1;
    return cost_of(route_of(group), group.m(), matrices * group.b.rows(), group.k());
  };
  double total = 1;
  for (const Product& group : groups) total += cost(group);

  Plan chosen{{}, workers_for(total, machine), order};
  const int64_t tiles = tiles_for(chosen.workers, total);
  chosen.tilings.reserve(groups.size());
  for (const Product& group : groups) {
    const KernelChoice choice = route_of(group);
    const auto part_of = [part = cost(group) / total](int64_t all) {
      return std::max<int64_t>(std::llround(std::ceil(part * static_cast<double>(all))), 1);
    };
    const auto [rows, weight_rows, window, keeps_weights] = shape_tiles(
        group, choice, order, {part_of(chosen.workers), part_of(tiles)}, machine.l2_bytes);
    const int64_t cols = ceil_div(weight_rows, group.gate.rows_per_output());
    chosen.tilings.push_back(
        {{rows, cols, choice.kernel->memory_bound_rows},
         {{rows, cols, window}, {window, window, window}, !group.bias.empty()}});
  }
  return chosen;
}

BatchedPlan plan_batched(const Product& batch, int64_t repeats, const Machine& machine,
                         SumOrder order) {
  const KernelChoice choice = choose_kernel(instruction_set(), batch.a.type(), batch.b.type(), {});
  const int64_t count = std::max<int64_t>(batch.c.groups * repeats, 1);
  const double each = cost_of(choice, batch.m(), batch.n(), batch.k());
  const int workers = workers_for(each * static_cast<double>(count), machine);
  const int64_t tiles = tiles_for(workers, each * static_cast<double>(count));
  const auto [rows, cols, window, keeps_weights] = shape_tiles(
      batch, choice, order, {ceil_div(workers, count), ceil_div(tiles, count)}, machine.l2_bytes);

  int64_t stack_height = 1;
  if (batch.c.groups > 1 && rows >= batch.m() && cols >= batch.n()) {
    constexpr int64_t kStackBytes = 64 * kKiB;
    const int64_t bytes =
        rows * (choice.row_bytes(window) + 4 * round_up(cols, kLineColumns)) +
        round_up(cols, kLineColumns) * storage_bytes(batch.b.type(), batch.k()) / 2;
    stack_height = std::max<int64_t>(std::min(kStackBytes / bytes, count / tiles), 1);
  }
  const int64_t operand_bytes = storage_bytes(batch.a.type(), batch.m() * batch.k()) +
                                storage_bytes(batch.b.type(), batch.n() * batch.k());
  const bool fits_cache = operand_bytes <= machine.l2_bytes / ceil_div(count, workers);
  const auto m = static_cast<uint32_t>(rows);
  const auto n = static_cast<uint32_t>(cols);
  const auto k = static_cast<uint32_t>(window);
  return {{{.mL1 = m, .nL1 = n, .kL1 = k, .baseM = m, .baseN = n, .baseK = k, .windowLength = 1},
           {m, n, k, m, n, k, 1, 1, !batch.bias.empty()},
           keeps_weights         ? FullLoad::kB
           : window >= batch.k() ? FullLoad::kA
                                 : FullLoad::kNone,
           stack_height,
           stack_height == 1 || !fits_cache},
          workers,
          order};
}

}  // namespace cubemm::cpu
