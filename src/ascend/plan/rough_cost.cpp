#include "ascend/plan/rough_cost.hpp"

#include <algorithm>
#include <cmath>

namespace cubemm::cube {

namespace {

double real(int64_t value) { return static_cast<double>(value); }

/// Calls `visit(rows, cols, count)` for the up to four sizes of part that cover a matrix.
template <class Visit>
void for_each_size(int64_t rows, int64_t cols, int64_t height, int64_t width, const Visit& visit) {
  struct Parts {
    int64_t count;
    int64_t length;
  };
  for (const Parts down : {Parts{rows / height, height}, Parts{1, rows % height}}) {
    for (const Parts across : {Parts{cols / width, width}, Parts{1, cols % width}}) {
      const double count = real(down.count) * real(across.count);
      if (count > 0 && down.length > 0 && across.length > 0) {
        visit(down.length, across.length, count);
      }
    }
  }
}

/// What a tile asks of each pipe.
struct Work {
  void add(const Work& other, double count) {
    mmads += count * other.mmads;
    mmad_cycles += count * other.mmad_cycles;
    load_cycles += count * other.load_cycles;
    windows += count * other.windows;
    bytes_in += count * other.bytes_in;
    bytes_out += count * other.bytes_out;
  }

  double mmads = 0;
  double mmad_cycles = 0;
  double load_cycles = 0;
  double windows = 0;
  double bytes_in = 0;
  double bytes_out = 0;
};

struct Model {
  double bytes(int64_t rows, int64_t k) const { return real(storage_bytes(problem.a, rows * k)); }

  Work work_of(const GemmShape& tile) const {
    const int64_t k = round_up(std::max<int64_t>(tile.k, 1), k_unit(problem.a));
    const int64_t window = std::min(tiling.a_window, tiling.b_window);
    const int64_t steps = ceil_div(k, std::min(tiling.base_k, window));
    Work work;
    for_each_size(tile.m, tile.n, tiling.base_m, tiling.base_n, [&](auto m, auto n, double count) {
      const auto load = [&](Memory to, int64_t rows) {
        return chip.load_cycles(to, storage_bytes(problem.a, round_up(rows, kFractalRows) * k));
      };
      work.add({real(steps),
                chip.mmad_cycles(problem.a, m, n, k) + real(steps - 1) * chip.mmad_overhead_cycles,
                load(Memory::kL0A, m) + load(Memory::kL0B, n)},
               count);
    });
    for_each_size(tile.m, tile.n, pass.rows, pass.cols, [&](auto m, auto n, double count) {
      const int64_t streamed =
          (tiling.full_load == FullLoad::kA ? 0 : m) + (tiling.full_load == FullLoad::kB ? 0 : n);
      work.add({.windows = real(ceil_div(k, window)),
                .bytes_in = bytes(streamed, tile.k),
                .bytes_out = real(storage_bytes(problem.c, m * n))},
               count);
    });
    return work;
  }

  /// The time that one window spends on its way in, before any of it is multiplied.
  double lead_in(const Work& work) const {
    return work.bytes_in / work.windows / gm_rate + chip.memory_latency_cycles;
  }

  double cycles(const Work& work) const {
    const double compute = std::max(work.mmad_cycles, work.load_cycles);
    const double round_trips = (work.windows * lead_in(work) + compute) / tiling.l1_stages;
    const double drain = work.bytes_out / gm_rate;
    const double supply = std::max(work.bytes_in / gm_rate, round_trips);
    return std::max(supply, tiling.l0c_stages > 1 ? std::max(compute, drain) : compute + drain);
  }

  const MatmulProblem& problem;
  const Chip& chip;
  const BlockTiling& tiling;
  Region pass;
  double gm_rate = 1;
};

}  // namespace

ProductSample::ProductSample(const MatmulProblem& problem) {
  if (!problem.groups) {
    shapes = {problem.shape_of(0)};
    weight = real(problem.batch);
    return;
  }
  std::vector<GemmShape> all;
  for (int64_t group = 0; group < problem.count(); ++group) {
    if (const GemmShape shape = problem.shape_of(group); shape.m > 0) all.push_back(shape);
  }
  std::ranges::sort(all, {}, [](const GemmShape& shape) { return shape.m + shape.k; });
  // The mean shape of each quantile, so that one large group among many small ones still counts.
  constexpr int64_t kMostShapes = 16;
  const int64_t count = std::min(std::ssize(all), kMostShapes);
  for (int64_t index = 0; index < count; ++index) {
    const auto first = all.begin() + index * std::ssize(all) / count;
    const auto end = all.begin() + (index + 1) * std::ssize(all) / count;
    GemmShape sum;
    for (const GemmShape& shape : std::span(first, end))
      sum = {sum.m + shape.m, 0, sum.k + shape.k};
    shapes.push_back({ceil_div(sum.m, end - first), problem.n, ceil_div(sum.k, end - first)});
  }
  if (count > 0) weight = real(std::ssize(all)) / real(std::ssize(shapes));
}

RoughCost rough_cost(const MatmulProblem& problem, const ProductSample& sample, const Chip& chip,
                     const KernelParams& params, const BlockTiling& tiling, Region pass) {
  Model model{problem, chip, tiling, pass};
  Work total;
  Work largest;
  double tiles = 0;
  double distinct_bytes = 0;
  for (const GemmShape& shape : sample.shapes) {
    for_each_size(shape.m, shape.n, params.mL1, params.nL1, [&](auto m, auto n, double count) {
      const Work work = model.work_of({m, n, shape.k});
      total.add(work, count * sample.weight);
      if (work.mmad_cycles > largest.mmad_cycles) largest = work;
      tiles += count * sample.weight;
    });
    distinct_bytes += sample.weight * model.bytes(shape.m + shape.n, shape.k);
  }

  const int64_t whole_tiles = std::llround(tiles);
  int64_t with_pieces = whole_tiles;
  Work piece;
  if (!problem.is_grouped()) {
    const ProblemSchedule schedule(problem, params, chip.cores);
    with_pieces = schedule.size();
    if (with_pieces > whole_tiles) {
      const Region first = schedule.locate(whole_tiles - whole_tiles % chip.cores).region;
      piece = model.work_of({first.rows, first.cols, problem.k});
    }
    const int64_t rounds = problem.k > 0 ? ceil_div(problem.k, schedule.round_k()) : 1;
    total.bytes_out *= real(rounds);
  }

  if (tiles == 0) return {};

  const double moved = total.bytes_in + total.bytes_out;
  model.gm_rate = chip.gm_bytes_per_cycle(
      std::min(with_pieces, chip.cores), std::min(1.0, (distinct_bytes + total.bytes_out) / moved));
  const double each = model.cycles(total) / tiles;
  const double busy =
      with_pieces > whole_tiles
          ? real(whole_tiles / chip.cores) * each + model.cycles(piece)
          : std::max(real(ceil_div(whole_tiles, chip.cores)) * each, model.cycles(largest));
  const int64_t resident = tiling.full_load == FullLoad::kA   ? params.mL1
                           : tiling.full_load == FullLoad::kB ? params.nL1
                                                              : 0;
  const double ends = model.lead_in(largest) + model.bytes(resident, problem.k) / model.gm_rate +
                      (tiling.l0c_stages > 1 ? largest.bytes_out / model.gm_rate : 0);
  return {busy + ends, total.mmads};
}

}  // namespace cubemm::cube
